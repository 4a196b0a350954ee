#nullable enable
using System;

namespace Rollcast
{
    /// <summary>An observation and its mask, from their submission until their answer.</summary>
    sealed class Decision
    {
        public readonly Observation Observation = new Observation();
        public readonly NamedArray Mask = new NamedArray();
        public bool IsWaiting, WasCountedLate, HasMask;
        public long Tick, Episode;

        /// <summary>The reward to send with it, set when it becomes its agent's current decision.</summary>
        public double Reward;

        /// <summary>Why this does not fit the policy, or else null. The server checks the values.</summary>
        public string? Problem(PolicyInfo policy)
        {
            for (int i = 0; i < policy.Observations.Count; i++)
            {
                var spec = policy.Observations[i];
                if (Observation.Find(spec, policy) is not NamedArray array)
                    return $"The observation {spec} is missing. Found: {Observation.Names}.";
                if (array.Problem(spec) is string problem) return problem;
            }
            if (policy.Mask == null) return HasMask ? "The policy takes no mask." : null;
            if (HasMask) return Mask.Problem(policy.Mask);
            return policy.MaskIsOptional ? null : $"The policy needs a {policy.Mask}.";
        }
    }

    /// <summary>What a crowd knows of one agent, from Spawn to Leave.</summary>
    sealed class Agent
    {
        public readonly long Id, Seed;

        /// <summary>The decision that was sent, or must be sent again, and the one after it.</summary>
        public Decision Current = new Decision(), Queued = new Decision();

        /// <summary>A decision carries a reset until one of its episode has been answered.</summary>
        public long Episode, AnsweredEpisode = -1;

        /// <summary>Whether the current stream holds its state.</summary>
        public bool IsHeld;

        public bool HasLeft, IsLate;
        public float[]? Action;
        public string? Version;

        /// <summary>The rewards since its last submission, and the earlier ones that are still to be sent.</summary>
        public double NewReward, DueReward;

        byte[] state = Array.Empty<byte>();
        int stateLength;

        public Agent(long id, long seed) => (Id, Seed) = (id, seed);

        /// <summary>The state after its last answer. Empty if that is unknown.</summary>
        public ReadOnlySpan<byte> State
        {
            get => state.AsSpan(0, stateLength);
            set
            {
                if (state.Length < value.Length) state = new byte[value.Length];
                value.CopyTo(state);
                stateLength = value.Length;
            }
        }

        public ReadOnlySpan<byte> StateToSend => IsHeld ? default : State;
        public bool NeedsReset => Current.Episode != AnsweredEpisode;

        /// <summary>The sum of the rewards that no server has taken.</summary>
        public double UntakenReward => (Current.IsWaiting ? Current.Reward : 0) + DueReward + NewReward;

        /// <summary>Whether only the server has its memory.</summary>
        public bool DependsOnStream => IsHeld && stateLength == 0;

        /// <summary>Makes the oldest waiting decision the current one. False if there is none.</summary>
        public bool Advance()
        {
            if (Current.IsWaiting || !Queued.IsWaiting) return Current.IsWaiting;
            (Current, Queued) = (Queued, Current);
            (Current.Reward, DueReward) = (DueReward, 0);
            return true;
        }

        /// <summary>Gives up the current decision. Its reward goes with the next, or with the leave.</summary>
        public void DropCurrent()
        {
            DueReward += Current.Reward;
            (Current.Reward, Current.IsWaiting) = (0, false);
        }

        public void TakeAnswer(DataType type, ReadOnlySpan<byte> action, ReadOnlySpan<byte> newState)
        {
            int count = action.Length / type.Size();
            if (Action?.Length != count) Action = new float[count];
            for (int i = 0; i < count; i++) Action[i] = (float)type.Get(action, i);
            State = newState;
            (IsHeld, AnsweredEpisode, Current.IsWaiting) = (true, Current.Episode, false);
        }

        public void ForgetMemory()
        {
            State = default;
            AnsweredEpisode = -1;
        }
    }
}
