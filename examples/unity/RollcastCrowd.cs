// Every character from one message a tick. This sample has not been run.
//
// Generate Rollcast.V1 from proto/ with protoc and grpc_csharp_plugin. Unity has no HTTP/2 of its
// own, so add Grpc.Net.Client and YetAnotherHttpHandler.
using System;
using System.Runtime.InteropServices;
using System.Threading.Tasks;
using Cysharp.Net.Http;
using Google.Protobuf;
using Grpc.Core;
using Grpc.Net.Client;
using Rollcast.V1;

public sealed class RollcastCrowd : IDisposable
{
    readonly string policy;
    readonly GrpcChannel channel;
    readonly AsyncDuplexStreamingCall<ActRequest, ActResponse> stream;

    public RollcastCrowd(string policy, string address = "http://127.0.0.1:50051")
    {
        this.policy = policy;
        var handler = new YetAnotherHttpHandler { Http2Only = true };
        channel = GrpcChannel.ForAddress(
            address, new GrpcChannelOptions { HttpHandler = handler, DisposeHttpClient = true });
        stream = new PolicyService.PolicyServiceClient(channel).ActStream();
    }

    /// <summary>One discrete action an agent. Await it before the next call.</summary>
    /// <param name="observations">The agents' rows, end to end.</param>
    public async Task<long[]> Act(ulong[] ids, float[] observations, bool[] reset)
    {
        var request = new ActRequest { Policy = policy, AgentIds = { ids }, Reset = { reset } };
        request.Observations["observation"] = new Tensor { Data = AsBytes(observations) };
        await stream.RequestStream.WriteAsync(request);
        if (!await stream.ResponseStream.MoveNext())
            throw new InvalidOperationException("The server ended the stream.");
        var response = stream.ResponseStream.Current;
        if (response.Error != null)
            throw new InvalidOperationException(response.Error.Message);
        return AsActions(response.Actions.Data);
    }

    public void Dispose()
    {
        stream.Dispose();
        channel.Dispose();
    }

    static ByteString AsBytes(float[] numbers) =>
        ByteString.CopyFrom(MemoryMarshal.AsBytes(numbers.AsSpan()));

    static long[] AsActions(ByteString data) => MemoryMarshal.Cast<byte, long>(data.Span).ToArray();
}
