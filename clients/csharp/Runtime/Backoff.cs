#nullable enable
using System;

namespace Rollcast
{
    /// <summary>Delays that double from 50 ms to 2 s, with jitter so that games do not retry together.</summary>
    sealed class Backoff
    {
        const double FirstSeconds = 0.05, MaxSeconds = 2;

        // Mono seeds Random from the clock, so crowds that are made together would draw alike.
        readonly Random random = new Random(Guid.NewGuid().GetHashCode());
        double seconds = FirstSeconds;

        public void Reset() => seconds = FirstSeconds;

        public TimeSpan Next()
        {
            var delay = TimeSpan.FromSeconds(seconds * (0.5 + random.NextDouble() / 2));
            seconds = Math.Min(2 * seconds, MaxSeconds);
            return delay;
        }
    }
}
