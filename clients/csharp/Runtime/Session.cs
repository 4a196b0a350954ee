#nullable enable
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;

namespace Rollcast
{
    /// <summary>What the game is to be told. Either a decision's outcome, or a notice.</summary>
    struct Report
    {
        /// <summary>Its current decision was answered, or else has this problem.</summary>
        public Agent? Agent;
        public long Tick;
        public string? Problem;

        public CrowdError? Error;
        public PolicyInfo? Described;
        public long[]? MemoryLost, Moved;
        public string? Warning;
    }

    /// <summary>
    /// Turns decisions into requests, and responses into reports, across one stream after another.
    /// It runs on the game's thread, and calls none of the game's code.
    /// </summary>
    sealed class Session : IDisposable
    {
        const long MaxAutoStateBytes = 256 * 1024;
        static readonly TimeSpan MaxSilence = TimeSpan.FromSeconds(30);
        static readonly TimeSpan DescribeInterval = TimeSpan.FromSeconds(1);

        public readonly Dictionary<long, Agent> Agents = new Dictionary<long, Agent>();
        public readonly Queue<Report> Reports = new Queue<Report>();

        readonly CrowdOptions options;
        readonly Connection connection;
        readonly Stopwatch clock = Stopwatch.StartNew();
        readonly Backoff backoff = new Backoff();
        readonly Dictionary<long, Agent> leaving = new Dictionary<long, Agent>();
        readonly VersionNames versionNames = new VersionNames();
        readonly List<string> versions = new List<string>();
        readonly List<Agent> deciding = new List<Agent>();
        readonly List<Request> inFlight = new List<Request>();
        readonly Stack<Request> spareRequests = new Stack<Request>();

        Channel? channel;
        bool isDescribed, hasWarnedUncounted;
        TimeSpan retryAt, describedAt, lastPoll, silence;
        string? lastError;

        public Session(CrowdOptions options) =>
            (this.options, connection) = (options, new Connection(options));

        public PolicyInfo? Info { get; private set; }
        public bool IsReady => channel != null && isDescribed;

        /// <summary>Whether the game has reported any reward. Until then, requests carry none.</summary>
        public bool HasRewards { get; set; }

        public void Dispose()
        {
            foreach (var agent in leaving.Values) WarnIfUncounted(agent);
            foreach (var agent in Agents.Values)
                if (agent.Episode != agent.AnsweredEpisode) WarnIfUncounted(agent);
            channel = null;
            connection.Dispose();
        }

        public void Remove(Agent agent)
        {
            Agents.Remove(agent.Id);
            agent.HasLeft = true;
            // Of the agents that have had one id, the stream can hold only the first.
            if (channel != null && (agent.IsHeld || agent.Current.IsWaiting)) leaving.TryAdd(agent.Id, agent);
            else WarnIfUncounted(agent);
        }

        /// <summary>Takes in all that has happened to the connection.</summary>
        public void Receive()
        {
            // A game that was suspended has not yet had the time to read its answer.
            var now = clock.Elapsed;
            silence += now - lastPoll < options.Timeout / 4 ? now - lastPoll : options.Timeout / 4;
            lastPoll = now;
            while (connection.Events.TryDequeue(out var happened))
            {
                silence = TimeSpan.Zero;
                if (happened.Opened != null)
                {
                    channel = happened.Opened;
                    AddRequest(isDescribe: true);
                }
                else if (happened.Received != null)
                {
                    if (channel != null) Read(happened.Received);
                    connection.Pool.Return(happened.Received);
                }
                else
                {
                    ReportOnce(happened.Failed!);
                    EndStream();
                }
            }
            if (inFlight.Count > 0 && silence > options.Timeout
                && (silence > MaxSilence || !Agents.Values.Any(agent => agent.DependsOnStream)))
                Abort(new CrowdError("UNAVAILABLE", "The server did not answer in time."));
        }

        /// <summary>Sends every waiting decision, unless a request is in flight.</summary>
        public void Send(long tick)
        {
            if (channel == null || inFlight.Count > 0 || clock.Elapsed < retryAt) return;
            silence = TimeSpan.Zero;
            bool anyUnfit = isDescribed && SendDecisions(channel, Info!, tick);
            // What does not fit may be meant for a version that has been uploaded since.
            if (!isDescribed || (anyUnfit && clock.Elapsed - describedAt > DescribeInterval))
            {
                AddRequest(isDescribe: true);
                channel.Send(Request.Describe(connection.Pool.Take(), options.Policy));
            }
        }

        /// <summary>Returns whether any decision was left out because it does not fit.</summary>
        bool SendDecisions(Channel stream, PolicyInfo policy, long tick)
        {
            var (anyUnfit, stateWidth) = (false, 0);
            foreach (var agent in leaving.Values)
                if (!agent.IsHeld) WarnIfUncounted(agent);
            long capacity = Request.Capacity(policy, options);
            foreach (var agent in Agents.Values)
            {
                if (!agent.Advance()) continue;
                string? problem = agent.Current.Problem(policy);
                if (problem == null && Request.RowBytes(agent, policy) + agent.StateToSend.Length > capacity)
                    problem = $"It does not fit the server's limit of {policy.MaxMessageBytes} bytes per message.";
                if (problem != null)
                {
                    Reject(agent, problem);
                    anyUnfit = true;
                    continue;
                }
                deciding.Add(agent);
                stateWidth = Math.Max(stateWidth, agent.StateToSend.Length);
            }
            foreach (var agent in deciding)
            {
                long size = Request.RowBytes(agent, policy) + stateWidth;
                int index = 0;
                while (!RequestAt(index).TryAdd(agent, size, policy, capacity)) index++;
                // An id's old agent must go in the message of its new one, as any message may fail.
                if (leaving.Remove(agent.Id, out var old)) inFlight[index].Leaves.Add(old);
            }
            foreach (var agent in leaving.Values)
            {
                int index = 0;
                while (!RequestAt(index).TryAddLeave(agent, capacity)) index++;
            }
            bool returnState = options.KeepState == KeepState.Auto
                ? deciding.Count * policy.StateBytes <= MaxAutoStateBytes
                : options.KeepState == KeepState.On;
            foreach (var request in inFlight)
                stream.Send(request.Write(connection.Pool.Take(), policy, options, tick, returnState, HasRewards));
            deciding.Clear();
            leaving.Clear();
            return anyUnfit;
        }

        Request RequestAt(int index) =>
            index < inFlight.Count ? inFlight[index] : AddRequest(isDescribe: false);

        Request AddRequest(bool isDescribe)
        {
            var request = spareRequests.Count > 0 ? spareRequests.Pop() : new Request();
            inFlight.Add(request.Clear(isDescribe));
            return request;
        }

        void Read(Message message)
        {
            try
            {
                var response = new Response(message.Content.Span);
                if (response.HandedOver != null)
                {
                    // An id that has left and spawned again is not held, so it gets no old state.
                    foreach (var agent in Agents.Values)
                        if (agent.IsHeld && response.HandedOver.TryGetValue(agent.Id, out var state))
                            agent.State = state;
                    EndStream();
                    return;
                }
                if (inFlight.Count == 0) throw new InvalidDataException("It answers no request.");
                var request = inFlight[0];
                if (response.Error != null) TakeError(request, response.Error);
                else if (request.IsDescribe) TakeInfo(new PolicyInfo(response.Info));
                else TakeActions(request, response);
                inFlight.RemoveAt(0);
                spareRequests.Push(request);
            }
            catch (InvalidDataException damage)
            {
                Abort(new CrowdError("INTERNAL", $"The server's response cannot be read. {damage.Message}"));
            }
        }

        void TakeInfo(PolicyInfo policy)
        {
            if (policy.Version != Info?.Version) Reports.Enqueue(new Report { Described = policy });
            (Info, isDescribed, describedAt) = (policy, true, clock.Elapsed);
        }

        void TakeActions(Request request, Response response)
        {
            int rows = request.Rows.Count;
            string version = versionNames.Of(response.Version);
            response.ReadVersions(versions, versionNames);
            if (versions.Count != 0 && versions.Count != rows)
                throw new InvalidDataException($"It does not have {rows} versions.");
            if (response.Moved != null) ReportMoved(request, response.Moved);
            for (int row = 0; row < rows; row++)
            {
                var agent = request.Rows[row];
                if (response.Skipped != null && response.Skipped.TryGetValue(row, out string problem))
                {
                    Reject(agent, problem);
                    continue;
                }
                if (response.Actions.Data.IsEmpty) throw new InvalidDataException("It has no actions.");
                agent.TakeAnswer(
                    response.Actions.Type, response.Actions.Row(row, rows), response.State.Row(row, rows));
                agent.Version = versions.Count > 0 ? versions[row] : version;
                Reports.Enqueue(new Report { Agent = agent, Tick = agent.Current.Tick });
            }
            backoff.Reset();
            lastError = null;
        }

        void TakeError(Request request, CrowdError error)
        {
            foreach (var agent in request.Leaves) leaving[agent.Id] = agent;
            retryAt = clock.Elapsed + backoff.Next();
            if (error.IsRetryable || request.IsDescribe) ReportOnce(error);
            else Reports.Enqueue(new Report { Error = error });
            if (error.IsRetryable) return;
            isDescribed = false;
            foreach (var agent in request.Rows) agent.DropCurrent();
            // State of a version that the server no longer has would be refused for ever.
            if (error.Field == "state")
                LoseMemory(request.Rows.Where(agent => !agent.HasLeft && !agent.StateToSend.IsEmpty));
        }

        void Reject(Agent agent, string problem)
        {
            agent.DropCurrent();
            Reports.Enqueue(new Report { Agent = agent, Tick = agent.Current.Tick, Problem = problem });
        }

        void ReportMoved(Request request, HashSet<long> moved)
        {
            long[] ids = request.Rows
                .Where(agent => !agent.HasLeft).Select(agent => agent.Id).Where(moved.Contains).ToArray();
            if (ids.Length > 0) Reports.Enqueue(new Report { Moved = ids });
        }

        /// <summary>For an agent whose episode has ended without a stream to tell.</summary>
        void WarnIfUncounted(Agent agent)
        {
            if (!HasRewards || hasWarnedUncounted || agent.AnsweredEpisode < 0) return;
            hasWarnedUncounted = true;
            Reports.Enqueue(new Report
            {
                Warning = "Some returns may not be counted, because their agents' stream ended first.",
            });
        }

        /// <summary>Reports an error, unless it is the last one again with no answer in between.</summary>
        void ReportOnce(CrowdError error)
        {
            if (error.Message != lastError) Reports.Enqueue(new Report { Error = error });
            lastError = error.Message;
        }

        void Abort(CrowdError reason)
        {
            ReportOnce(reason);
            channel?.Abort();
            EndStream();
        }

        /// <summary>Unanswered decisions stay current, so the next stream gets them first.</summary>
        void EndStream()
        {
            LoseMemory(Agents.Values.Where(agent => agent.DependsOnStream));
            foreach (var agent in Agents.Values) agent.IsHeld = false;
            foreach (var agent in inFlight.SelectMany(request => request.Leaves).Concat(leaving.Values))
                WarnIfUncounted(agent);
            inFlight.Clear();
            leaving.Clear();
            (channel, isDescribed, retryAt) = (null, false, TimeSpan.Zero);
        }

        void LoseMemory(IEnumerable<Agent> agents)
        {
            long[] ids = agents.Select(agent => agent.Id).ToArray();
            foreach (long id in ids) Agents[id].ForgetMemory();
            if (ids.Length > 0) Reports.Enqueue(new Report { MemoryLost = ids });
        }
    }
}
