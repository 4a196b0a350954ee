#nullable enable
using System;
using System.Net.Security;
using System.Net.WebSockets;
using System.Security.Authentication;
using System.Security.Cryptography;
using System.Security.Cryptography.X509Certificates;
using System.Text.RegularExpressions;

namespace Rollcast
{
    /// <summary>Sets a socket's address, token and CA certificate, and explains a failure to open it.</summary>
    static class Handshake
    {
        const string ServerAuthentication = "1.3.6.1.5.5.7.3.1";

        public static Uri ActUri(string address)
        {
            if (!Uri.TryCreate(address, UriKind.Absolute, out var uri) || uri.Scheme is not ("ws" or "wss"))
                throw new ArgumentException($"An address is ws://host:port or wss://host:port, not '{address}'.");
            string path = uri.AbsolutePath.TrimEnd('/');
            bool hasRoute = path.EndsWith("/act", StringComparison.Ordinal);
            return new UriBuilder(uri) { Path = hasRoute ? path : path + "/act" }.Uri;
        }

        public static void Configure(ClientWebSocketOptions socket, CrowdOptions options)
        {
            socket.AddSubProtocol("rollcast.v1.protobuf");
            if (!string.IsNullOrEmpty(options.Token))
                socket.SetRequestHeader("Authorization", $"Bearer {options.Token}");
            if (options.CaCertificate is X509Certificate2 root)
                socket.RemoteCertificateValidationCallback =
                    (_, certificate, chain, errors) => IsTrusted(certificate, chain, errors, root);
        }

        /// <summary>Names the cause of a failure to connect.</summary>
        public static CrowdError Explain(Exception failure, Uri uri)
        {
            string detail = failure.GetBaseException().Message;
            for (var cause = failure; cause != null; cause = cause.InnerException)
                if (cause is AuthenticationException)
                    return new CrowdError("FAILED_PRECONDITION",
                        $"TLS with {uri} failed. Check its certificate and CaCertificate: {detail}");
            if (failure is not WebSocketException || failure.InnerException != null)
                return new CrowdError("UNAVAILABLE",
                    $"Cannot connect to {uri}. Does a server have its HTTP port there? {detail}");

            // .NET Standard gives the HTTP status only in the message, and Mono may not give it.
            string status = Regex.Match(detail, @"\b[345]\d\d\b").Value;
            return status switch
            {
                "401" => new CrowdError("UNAUTHENTICATED", $"The token for {uri} is wrong or missing."),
                "403" => new CrowdError("PERMISSION_DENIED",
                    $"{uri} forbids this: the token has no right to act, or the host name is not allowed."),
                "404" => new CrowdError("UNIMPLEMENTED", $"There is no WebSocket at {uri}. Check its path."),
                "429" or "500" or "502" or "503" or "504" => new CrowdError("UNAVAILABLE",
                    $"{uri} is overloaded or unavailable (HTTP {status})."),
                _ => new CrowdError("UNKNOWN",
                    $"{uri} refused the WebSocket. Check the token and the address: {detail}"),
            };
        }

        /// <summary>.NET Standard has no custom trust store, so the chain's root is compared here.</summary>
        static bool IsTrusted(
            X509Certificate? certificate, X509Chain? sent, SslPolicyErrors errors, X509Certificate2 root)
        {
            if (certificate == null || (errors & ~SslPolicyErrors.RemoteCertificateChainErrors) != 0)
                return false;
            using var leaf = new X509Certificate2(certificate);
            using var chain = new X509Chain();
            chain.ChainPolicy.RevocationMode = X509RevocationMode.NoCheck;
            chain.ChainPolicy.VerificationFlags = X509VerificationFlags.AllowUnknownCertificateAuthority;
            chain.ChainPolicy.ApplicationPolicy.Add(new Oid(ServerAuthentication));
            chain.ChainPolicy.ExtraStore.Add(root);
            if (sent != null) chain.ChainPolicy.ExtraStore.AddRange(sent.ChainPolicy.ExtraStore);
            if (!chain.Build(leaf)) return false;
            foreach (var status in chain.ChainStatus)
                if ((status.Status & ~X509ChainStatusFlags.UntrustedRoot) != 0) return false;
            var top = chain.ChainElements[chain.ChainElements.Count - 1].Certificate;
            return top.RawData.AsSpan().SequenceEqual(root.RawData);
        }
    }
}
