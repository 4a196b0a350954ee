#nullable enable
using System;
using System.Collections.Concurrent;
using System.IO;
using System.Net.WebSockets;
using System.Threading;
using System.Threading.Tasks;

namespace Rollcast
{
    /// <summary>Reuses the buffers of messages, on any thread.</summary>
    sealed class MessagePool
    {
        readonly ConcurrentQueue<Message> free = new ConcurrentQueue<Message>();

        public Message Take() => free.TryDequeue(out var message) ? message : new Message();

        public void Return(Message message)
        {
            message.Length = 0;
            free.Enqueue(message);
        }
    }

    /// <summary>One open WebSocket. Send and Abort may be called from any thread, and do not block.</summary>
    sealed class Channel
    {
        static readonly TimeSpan CloseTimeout = TimeSpan.FromSeconds(1);

        readonly ClientWebSocket socket;
        readonly MessagePool pool;
        readonly ConcurrentQueue<Message?> outbox = new ConcurrentQueue<Message?>();
        readonly SemaphoreSlim outboxCount = new SemaphoreSlim(0);

        public Channel(ClientWebSocket socket, MessagePool pool)
        {
            (this.socket, this.pool) = (socket, pool);
            _ = Task.Run(SendAll);
        }

        public bool IsAborted { get; private set; }

        /// <summary>Sends a message, and then returns it to the pool.</summary>
        public void Send(Message message) => Enqueue(message);

        public void Abort()
        {
            IsAborted = true;
            _ = Task.Run(socket.Abort);
        }

        /// <summary>Sends a close frame, gives the server 1 second, and frees the socket.</summary>
        public async Task Close()
        {
            Enqueue(null);
            await Task.Delay(CloseTimeout).ConfigureAwait(false);
            socket.Abort();
            socket.Dispose();
        }

        /// <summary>Passes each message to the callback, until one has `draining`. It returns that one.</summary>
        public async Task<Message> ReceiveUntilDraining(Action<Message> received)
        {
            for (var message = pool.Take(); ;)
            {
                var part = await socket.ReceiveAsync(message.Reserve(1024), CancellationToken.None)
                    .ConfigureAwait(false);
                if (part.MessageType == WebSocketMessageType.Close)
                    throw new IOException(
                        $"The server closed it ({socket.CloseStatus}). {socket.CloseStatusDescription}".Trim());
                message.Length += part.Count;
                if (!part.EndOfMessage) continue;
                if (Response.IsDraining(message.Content.Span)) return message;
                received(message);
                message = pool.Take();
            }
        }

        void Enqueue(Message? message)
        {
            outbox.Enqueue(message);
            outboxCount.Release();
        }

        async Task SendAll()
        {
            try
            {
                while (true)
                {
                    await outboxCount.WaitAsync().ConfigureAwait(false);
                    if (!outbox.TryDequeue(out var message) || message == null) break;
                    ReadOnlyMemory<byte> content = message.Content;
                    await socket.SendAsync(content, WebSocketMessageType.Binary, true, CancellationToken.None)
                        .ConfigureAwait(false);
                    pool.Return(message);
                }
                await socket.CloseOutputAsync(WebSocketCloseStatus.NormalClosure, "", CancellationToken.None)
                    .ConfigureAwait(false);
            }
            catch (Exception)
            {
                // The receiver reports a broken socket, after reading any hand-over that came first.
            }
        }
    }
}
