#nullable enable
using System;
using System.Collections.Generic;
using System.Security.Cryptography.X509Certificates;

namespace Rollcast
{
    /// <summary>How an action is chosen. The default is the policy's own.</summary>
    public enum Mode { Default = 0, Greedy = 1, Sample = 2 }

    /// <summary>Whether answers carry the agents' memory. Auto means up to 256 KiB per tick.</summary>
    public enum KeepState { Auto, On, Off }

    /// <summary>The settings of a crowd, which reads them once, when it is made.</summary>
    public sealed class CrowdOptions
    {
        /// <summary>ws://host:port or wss://host:port. They are tried in turn.</summary>
        public IReadOnlyList<string> Addresses { get; set; } = new[] { "ws://127.0.0.1:8000" };

        /// <summary>Sets <see cref="Addresses"/> to one address.</summary>
        public string Address { set => Addresses = new[] { value }; }

        /// <summary>name, name@alias or name@version.</summary>
        public string Policy { get; set; } = "";

        public string? Token { get; set; }
        public Mode Mode { get; set; }
        public KeepState KeepState { get; set; }

        /// <summary>The root certificate to trust for wss://, in place of the system's.</summary>
        public X509Certificate2? CaCertificate { get; set; }

        /// <summary>The action of a late agent. Without one it repeats its last action.</summary>
        public float[]? Fallback { get; set; }

        /// <summary>How long to wait for a connection, or for an answer.</summary>
        public TimeSpan Timeout { get; set; } = TimeSpan.FromSeconds(5);

        /// <summary>Takes the problems whose events have no listener.</summary>
        public Action<string> Log { get; set; } = message => Console.Error.WriteLine(message);

        internal CrowdOptions CheckedCopy()
        {
            if (string.IsNullOrWhiteSpace(Policy))
                throw new ArgumentException("A crowd needs the name of a policy.");
            if (Addresses.Count == 0)
                throw new ArgumentException("A crowd needs an address.");
            if (Timeout <= TimeSpan.Zero || Timeout > TimeSpan.FromDays(1))
                throw new ArgumentException($"The timeout must be above 0 and at most a day: {Timeout}.");
            var copy = (CrowdOptions)MemberwiseClone();
            copy.Token = Token?.Trim();  // One that was read from a file ends in a newline.
            foreach (char character in copy.Token ?? "")
                if (character < ' ' || character > '~')
                    throw new ArgumentException("The token may hold only printable ASCII.");
            copy.Fallback = Fallback?.Length > 0 ? (float[])Fallback.Clone() : null;
            return copy;
        }
    }
}
