#nullable enable
using System;

namespace Rollcast
{
    /// <summary>The action for one observation.</summary>
    public readonly struct Answer
    {
        readonly float[] action;

        internal Answer(long id, long tick, float[] action) =>
            (Id, Tick, this.action) = (id, tick, action);

        public long Id { get; }

        /// <summary>The tick in which the observation was submitted.</summary>
        public long Tick { get; }

        /// <summary>The flat action, with discrete choices as whole numbers. The next answer overwrites it.</summary>
        public ReadOnlySpan<float> Action => action;
    }

    /// <summary>An observation that gets no action, and has left its agent as it was.</summary>
    public readonly struct InvalidDecision
    {
        internal InvalidDecision(long id, long tick, string message) =>
            (Id, Tick, Message) = (id, tick, message);

        public long Id { get; }

        /// <summary>The tick in which the observation was submitted.</summary>
        public long Tick { get; }

        public string Message { get; }

        public override string ToString() => $"Agent {Id} gets no action for tick {Tick}: {Message}";
    }

    /// <summary>A refusal of a connection, of the policy's name or of a whole request.</summary>
    public sealed class CrowdError
    {
        internal CrowdError(string code, string message, string field = "", string reason = "") =>
            (Code, Message, Field, IsRetryable) =
                (code, message, field, code == "UNAVAILABLE" || reason == "OVERLOADED");

        /// <summary>The name of a gRPC status, such as UNAUTHENTICATED or NOT_FOUND.</summary>
        public string Code { get; }

        public string Message { get; }

        /// <summary>The field of the request that is at fault, or else empty.</summary>
        public string Field { get; }

        internal bool IsRetryable { get; }

        public override string ToString() => $"{Code}: {Message}";
    }
}
