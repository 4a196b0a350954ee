#nullable enable
using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.ExceptionServices;
using System.Runtime.InteropServices;

namespace Rollcast
{
    /// <summary>
    /// The agents of one policy, on a socket of their own. Use it from one thread.
    /// No call waits for the network, and every event is raised inside <see cref="Poll"/>.
    /// </summary>
    public sealed class Crowd : IDisposable
    {
        // A server sums rewards as float32, and would refuse one that overflows each time it was sent again.
        const double MaxReward = 1e30;

        readonly CrowdOptions options;
        readonly Session session;
        readonly List<Exception> thrown = new List<Exception>();
        float[]? fallback;
        bool isPolling, isDisposed;

        /// <summary>Starts to connect. Agents may spawn and submit at once.</summary>
        public Crowd(CrowdOptions options)
        {
            this.options = options.CheckedCopy();
            fallback = this.options.Fallback;
            session = new Session(this.options);
        }

        /// <summary>An agent has its action.</summary>
        public event Action<Answer>? Answered;

        /// <summary>The policy's shapes have become known, or its version has changed.</summary>
        public event Action<PolicyInfo>? Described;

        /// <summary>One agent's observation or mask was bad.</summary>
        public event Action<InvalidDecision>? Invalid;

        /// <summary>These agents begin a new episode, because their memory went with a server.</summary>
        public event Action<IReadOnlyList<long>>? MemoryLost;

        /// <summary>An operator forced these agents onto another version, which cleared their memory.</summary>
        public event Action<IReadOnlyList<long>>? Moved;

        /// <summary>The server is out of reach or overloaded. The decisions will be sent again.</summary>
        public event Action<string>? Interrupted;

        /// <summary>The server refused the connection, the policy's name or a whole request.</summary>
        public event Action<CrowdError>? Error;

        /// <summary>The number of polls that have ended.</summary>
        public long Tick { get; private set; }

        /// <summary>The number of decisions that had no answer by the poll after their own.</summary>
        public long Late { get; private set; }

        /// <summary>The policy's shapes and types, or null until the server has described it.</summary>
        public PolicyInfo? Info => session.Info;

        /// <summary>Whether the last poll had a stream that takes decisions.</summary>
        public bool IsConnected => session.IsReady;

        public bool Contains(long id) => session.Agents.ContainsKey(id);

        /// <summary>Adds an agent. Without a seed for its sampling, one is drawn.</summary>
        public void Spawn(long id, long? seed = null)
        {
            ThrowIfDisposed();
            if (Contains(id)) throw new ArgumentException($"Agent {id} has already spawned.", nameof(id));
            seed ??= BitConverter.ToInt64(Guid.NewGuid().ToByteArray(), 0);
            session.Agents.Add(id, new Agent(id, seed.Value));
        }

        /// <summary>Makes the next observation begin an episode, and drops one that is queued.</summary>
        public void Reset(long id)
        {
            var agent = Find(id);
            agent.Episode++;
            agent.Queued.IsWaiting = false;
        }

        /// <summary>Removes an agent, which gets no more answers. Its id may spawn again at once.</summary>
        public void Leave(long id) => session.Remove(Find(id));

        /// <summary>
        /// Adds to the reward for the agent's last action, which goes with its next Submit or its Leave.
        /// Between Reset and the next Submit, it counts for the episode that has ended.
        /// </summary>
        public void AddReward(long id, double reward)
        {
            ThrowIfDisposed();
            var agent = Find(id);
            if (double.IsNaN(reward) || Math.Abs(reward) > MaxReward)
                throw new ArgumentException(
                    $"A reward must be finite and at most 1e30 in size, but is {reward}.", nameof(reward));
            agent.NewReward += reward;
            session.HasRewards = true;
        }

        /// <summary>Queues a copy of an observation, in place of any that is still queued.</summary>
        /// <param name="mask">True where an action is allowed.</param>
        public void Submit(long id, Observation observation, ReadOnlySpan<bool> mask = default)
        {
            if (observation == null) throw new ArgumentNullException(nameof(observation));
            Queue(id, mask).CopyFrom(observation);
        }

        /// <summary>Queues the flat numbers of a policy that has one observation.</summary>
        public void Submit(long id, ReadOnlySpan<float> numbers, ReadOnlySpan<bool> mask = default) =>
            Queue(id, mask).Set(Observation.Unnamed, numbers);

        /// <summary>Queues the image of a policy that has one observation.</summary>
        public void Submit(long id, ReadOnlySpan<byte> pixels, ReadOnlySpan<bool> mask = default) =>
            Queue(id, mask).Set(Observation.Unnamed, pixels);

        /// <summary>Queues the text of a policy that has one observation.</summary>
        public void Submit(long id, string text, ReadOnlySpan<bool> mask = default)
        {
            if (text == null) throw new ArgumentNullException(nameof(text));
            Queue(id, mask).Set(Observation.Unnamed, text);
        }

        /// <summary>
        /// An agent's newest action. The fallback stands in while it is late or has had no answer.
        /// With neither, this is empty.
        /// </summary>
        public ReadOnlySpan<float> Action(long id)
        {
            var agent = Find(id);
            return agent.IsLate ? fallback ?? agent.Action : agent.Action ?? fallback;
        }

        /// <summary>The policy version that gave the agent's newest action, or null if it has had none.</summary>
        public string? Version(long id) => Find(id).Version;

        /// <summary>Whether the last poll found it waiting for a decision of an earlier tick.</summary>
        public bool IsLate(long id) => Find(id).IsLate;

        /// <summary>
        /// Raises the events, sends what is queued, and ends the tick. Call it once per frame.
        /// What a listener throws is thrown from here, after all of that is done.
        /// </summary>
        public void Poll()
        {
            ThrowIfDisposed();
            if (isPolling) throw new InvalidOperationException("An event's listener may not call Poll.");
            isPolling = true;
            try
            {
                session.Receive();
                foreach (var agent in session.Agents.Values)
                    agent.IsLate = CountIfLate(agent.Current) | CountIfLate(agent.Queued);
                RaiseEvents();
                session.Send(Tick++);
                RaiseEvents();
            }
            finally
            {
                isPolling = false;
            }
            if (thrown.Count == 0) return;
            var failure = thrown.Count == 1 ? thrown[0] : new AggregateException(thrown);
            thrown.Clear();
            ExceptionDispatchInfo.Capture(failure).Throw();
        }

        /// <summary>Closes the socket in the background, at which the server forgets the agents.</summary>
        public void Dispose()
        {
            isDisposed = true;
            session.Dispose();
            while (session.Reports.TryDequeue(out var report))
                if (report.Warning != null) Log(report.Warning);
        }

        Agent Find(long id) => session.Agents.TryGetValue(id, out var agent)
            ? agent
            : throw new ArgumentException($"Agent {id} has not spawned, or has left.", nameof(id));

        Observation Queue(long id, ReadOnlySpan<bool> mask)
        {
            ThrowIfDisposed();
            var agent = Find(id);
            var decision = agent.Queued;
            CountIfLate(decision);
            (agent.DueReward, agent.NewReward) = (agent.DueReward + agent.NewReward, 0);
            (decision.Tick, decision.Episode) = (Tick, agent.Episode);
            (decision.IsWaiting, decision.WasCountedLate, decision.HasMask) = (true, false, !mask.IsEmpty);
            MemoryMarshal.AsBytes(mask).CopyTo(decision.Mask.Resize(DataType.Bool, mask.Length));
            return decision.Observation.Clear();
        }

        bool CountIfLate(Decision decision)
        {
            if (!decision.IsWaiting || decision.Tick >= Tick) return false;
            if (!decision.WasCountedLate) Late++;
            return decision.WasCountedLate = true;
        }

        void RaiseEvents()
        {
            while (!isDisposed && session.Reports.TryDequeue(out var report))
            {
                try
                {
                    Raise(report);
                }
                catch (Exception failure)
                {
                    thrown.Add(failure);
                }
            }
        }

        void Raise(Report report)
        {
            if (report.Agent is Agent agent)
            {
                if (agent.HasLeft) return;
                if (report.Problem == null) Answered?.Invoke(new Answer(agent.Id, report.Tick, agent.Action!));
                else RaiseOrLog(Invalid, new InvalidDecision(agent.Id, report.Tick, report.Problem));
            }
            else if (report.Error is CrowdError error)
            {
                if (error.IsRetryable) RaiseOrLog(Interrupted, error.Message);
                else RaiseOrLog(Error, error);
            }
            else if (report.MemoryLost is long[] lost)
                RaiseOrLog(MemoryLost, lost, "lost their memory, and begin a new episode");
            else if (report.Moved is long[] moved)
                RaiseOrLog(Moved, moved, "were forced onto another version, and lost their memory");
            else if (report.Warning is string warning)
                Log(warning);
            else if (report.Described is PolicyInfo policy)
            {
                CheckFallback(policy.Action);
                Described?.Invoke(policy);
            }
        }

        void CheckFallback(TensorSpec action)
        {
            fallback = options.Fallback;
            if (fallback == null || fallback.Length == action.Count) return;
            string message = $"The fallback is not used: {action} cannot be filled by {fallback.Length} elements.";
            session.Reports.Enqueue(new Report { Error = new CrowdError("INVALID_ARGUMENT", message) });
            fallback = null;
        }

        void RaiseOrLog<T>(Action<T>? listeners, T value) where T : notnull
        {
            if (listeners != null) listeners(value);
            else Log(value.ToString());
        }

        void RaiseOrLog(Action<IReadOnlyList<long>>? listeners, long[] ids, string what)
        {
            if (listeners != null) listeners(ids);
            else Log($"{ids.Length} agents {what}: "
                + string.Join(", ", ids.Take(10)) + (ids.Length > 10 ? ", ..." : "."));
        }

        void Log(string message) => options.Log($"Rollcast ({options.Policy}): {message}");

        void ThrowIfDisposed()
        {
            if (isDisposed) throw new ObjectDisposedException($"The crowd of {options.Policy}");
        }
    }
}
