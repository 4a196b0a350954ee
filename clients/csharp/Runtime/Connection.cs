#nullable enable
using System;
using System.Collections.Concurrent;
using System.Linq;
using System.Net.WebSockets;
using System.Threading;
using System.Threading.Tasks;

namespace Rollcast
{
    /// <summary>Something that happened to a connection.</summary>
    struct ConnectionEvent
    {
        /// <summary>A new stream, on which the policy's description has been asked for.</summary>
        public Channel? Opened;

        public Message? Received;

        /// <summary>The stream, if there was one, has ended without a hand-over.</summary>
        public CrowdError? Failed;
    }

    /// <summary>
    /// Keeps a socket open from the thread pool, and queues what happens for the game's thread.
    /// It takes a hand-over by itself, so a server need not wait for a paused game.
    /// </summary>
    sealed class Connection : IDisposable
    {
        public readonly ConcurrentQueue<ConnectionEvent> Events = new ConcurrentQueue<ConnectionEvent>();
        public readonly MessagePool Pool = new MessagePool();

        readonly CrowdOptions options;
        readonly Uri[] uris;
        readonly CancellationTokenSource disposed = new CancellationTokenSource();
        readonly Backoff backoff = new Backoff();

        public Connection(CrowdOptions options)
        {
            (this.options, uris) = (options, options.Addresses.Select(Handshake.ActUri).ToArray());
            _ = Task.Run(Run);
        }

        // Cancel runs its callbacks on the calling thread.
        public void Dispose() => Task.Run(() => disposed.Cancel());

        async Task Run()
        {
            var lastFailures = new string?[uris.Length];
            for (int turn = 0; !disposed.IsCancellationRequested;)
            {
                var socket = new ClientWebSocket();
                var failure = await Open(socket, uris[turn]).ConfigureAwait(false);
                if (failure == null)
                {
                    lastFailures[turn] = null;
                    // A stream that was merely old is best replaced at the same address.
                    if (await Serve(new Channel(socket, Pool), uris[turn]).ConfigureAwait(false)) continue;
                }
                else
                {
                    socket.Dispose();
                    // Repeats would fill the queue of a game that does not poll.
                    if (failure.Message != lastFailures[turn])
                        Events.Enqueue(new ConnectionEvent { Failed = failure });
                    lastFailures[turn] = failure.Message;
                }
                turn = (turn + 1) % uris.Length;
                await Task.Delay(backoff.Next()).ConfigureAwait(false);
            }
        }

        async Task<CrowdError?> Open(ClientWebSocket socket, Uri uri)
        {
            using var deadline = CancellationTokenSource.CreateLinkedTokenSource(disposed.Token);
            deadline.CancelAfter(options.Timeout);
            try
            {
                Handshake.Configure(socket.Options, options);
                await socket.ConnectAsync(uri, deadline.Token).ConfigureAwait(false);
                return null;
            }
            catch (Exception failure)
            {
                return deadline.IsCancellationRequested
                    ? new CrowdError("UNAVAILABLE", $"Connecting to {uri} timed out.")
                    : Handshake.Explain(failure, uri);
            }
        }

        /// <summary>Runs one stream. True if it answered at least once and then handed its agents over.</summary>
        async Task<bool> Serve(Channel channel, Uri uri)
        {
            bool hasAnswered = false;
            using var closing = disposed.Token.Register(() => _ = channel.Close());
            channel.Send(Request.Describe(Pool.Take(), options.Policy));
            Events.Enqueue(new ConnectionEvent { Opened = channel });
            try
            {
                var draining = await channel.ReceiveUntilDraining(message =>
                {
                    hasAnswered = true;
                    backoff.Reset();
                    Events.Enqueue(new ConnectionEvent { Received = message });
                }).ConfigureAwait(false);
                Events.Enqueue(new ConnectionEvent { Received = draining });
                return hasAnswered;
            }
            catch (Exception failure)
            {
                var error = new CrowdError("UNAVAILABLE", $"The connection to {uri} ended: {failure.Message}");
                if (!channel.IsAborted) Events.Enqueue(new ConnectionEvent { Failed = error });
                return false;
            }
            finally
            {
                _ = channel.Close();
            }
        }
    }
}
