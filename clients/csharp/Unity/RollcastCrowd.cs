using System.Linq;
using UnityEngine;

namespace Rollcast
{
    /// <summary>Owns the crowd of one policy, and polls it after the game's own scripts.</summary>
    [DefaultExecutionOrder(1000)]
    public sealed class RollcastCrowd : MonoBehaviour
    {
        [Tooltip("ws://host:port or wss://host:port. Several, with commas, are tried in turn.")]
        public string address = "ws://127.0.0.1:8000";

        [Tooltip("Leave it empty if the server has none.")]
        public string token = "";

        [Tooltip("name, name@alias or name@version")]
        public string policy = "";

        public Mode mode = Mode.Default;

        [Tooltip("Whether answers carry the agents' memory, which then survives a killed server.")]
        public KeepState keepState = KeepState.Auto;

        [Tooltip("The action of a late agent. If this is empty, it repeats its last action.")]
        public float[] fallback = new float[0];

        [Tooltip("Seconds to wait for a silent server.")]
        public float timeout = 5;

        [Tooltip("Choose this if the agents submit in FixedUpdate.")]
        public bool pollInFixedUpdate;

        Crowd crowd;

        /// <summary>The crowd. Its first use reads the fields above and starts to connect.</summary>
        public Crowd Crowd => crowd ??= new Crowd(new CrowdOptions
        {
            Addresses = address.Split(',').Select(each => each.Trim()).ToArray(),
            Token = token,
            Policy = policy,
            Mode = mode,
            KeepState = keepState,
            Fallback = fallback,
            Timeout = System.TimeSpan.FromSeconds(timeout),
            Log = message => Debug.LogWarning(message, this),
        });

        void Update()
        {
            if (!pollInFixedUpdate) crowd?.Poll();
        }

        void FixedUpdate()
        {
            if (pollInFixedUpdate) crowd?.Poll();
        }

        void OnDestroy() => crowd?.Dispose();
    }
}
