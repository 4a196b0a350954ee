#nullable enable
using System;
using System.Buffers.Binary;
using System.Collections.Generic;

namespace Rollcast
{
    /// <summary>One ActRequest: the current decisions of some agents, and the agents that leave.</summary>
    sealed class Request
    {
        // Upper bounds on the bytes that tags, lengths, shapes, ids, seeds and rewards take.
        const int MessageOverhead = 208, ArrayOverhead = 64, RowOverhead = 48, LeaveBytes = 18;

        public readonly List<Agent> Rows = new List<Agent>();
        public readonly List<Agent> Leaves = new List<Agent>();
        long bytes;

        public bool IsDescribe { get; private set; }

        public Request Clear(bool isDescribe)
        {
            Rows.Clear();
            Leaves.Clear();
            (bytes, IsDescribe) = (0, isDescribe);
            return this;
        }

        /// <summary>The bytes that a message has for its rows and its leaves.</summary>
        public static long Capacity(PolicyInfo policy, CrowdOptions options)
        {
            long capacity = policy.MaxMessageBytes - MessageOverhead - options.Policy.Length;
            for (int i = 0; i < policy.Observations.Count; i++)
                capacity -= ArrayOverhead + 3 * policy.Observations[i].Name.Length;
            return capacity;
        }

        /// <summary>The most bytes that a valid decision takes, without its state.</summary>
        public static long RowBytes(Agent agent, PolicyInfo policy)
        {
            long size = RowOverhead + (policy.Mask?.Count ?? 0);
            for (int i = 0; i < policy.Observations.Count; i++)
            {
                var spec = policy.Observations[i];
                size += ArrayOf(agent, spec, policy).SizeAs(spec.Type);
                if (spec.Type == DataType.String) size += 6;
            }
            return size;
        }

        public bool TryAdd(Agent agent, long size, PolicyInfo policy, long capacity)
        {
            if (Rows.Count > 0 && (Rows.Count >= policy.MaxAgents || bytes + size > capacity))
                return false;
            // A tensor's rows have one length, and padding could change the action.
            for (int i = 0; i < policy.Observations.Count && Rows.Count > 0; i++)
            {
                var spec = policy.Observations[i];
                if (spec.HasAnyLength
                    && ArrayOf(agent, spec, policy).Count != ArrayOf(Rows[0], spec, policy).Count)
                    return false;
            }
            Rows.Add(agent);
            bytes += size;
            return true;
        }

        public bool TryAddLeave(Agent agent, long capacity)
        {
            if (bytes > 0 && bytes + LeaveBytes > capacity) return false;
            Leaves.Add(agent);
            bytes += LeaveBytes;
            return true;
        }

        public static Message Describe(Message message, string policy)
        {
            message.Text(1, policy);
            message.Number(18, 1);  // describe
            return message;
        }

        public Message Write(
            Message message, PolicyInfo policy, CrowdOptions options, long tick, bool returnState, bool withRewards)
        {
            message.Text(1, options.Policy);
            message.Number(10, tick);
            if (Leaves.Count > 0) WriteLeaves(message, withRewards);
            if (Rows.Count == 0) return message;
            if (options.Mode != Mode.Default) message.Number(6, (long)options.Mode);
            if (returnState) message.Number(12, 1);
            message.Number(17, 1);  // skip_invalid
            for (int i = 0; i < policy.Observations.Count; i++)
                WriteObservation(message, policy.Observations[i], policy);
            WriteAgents(message);
            WriteMask(message, policy.Mask);
            WriteState(message);
            if (withRewards) WriteRewards(message);
            return message;
        }

        void WriteLeaves(Message message, bool withRewards)
        {
            int ids = message.Begin(13);
            foreach (var agent in Leaves) message.Varint(agent.Id);
            message.End(ids);
            if (!withRewards) return;
            int rewards = message.Begin(20);
            foreach (var agent in Leaves) message.Double(agent.UntakenReward);
            message.End(rewards);
        }

        void WriteRewards(Message message)
        {
            int rewards = message.Begin(19);
            foreach (var agent in Rows) message.Double(agent.Current.Reward);
            message.End(rewards);
        }

        void WriteObservation(Message message, TensorSpec spec, PolicyInfo policy)
        {
            int entry = message.Begin(2);
            message.Text(1, spec.Name);
            int tensor = message.Begin(2);
            var first = ArrayOf(Rows[0], spec, policy);
            message.Number(1, (long)spec.Type);
            int shape = message.Begin(2);
            message.Varint(Rows.Count);
            for (int i = 0; i < spec.Shape.Count; i++)
                message.Varint(spec.Shape[i] < 0 ? first.Count : spec.Shape[i]);
            message.End(shape);
            if (spec.Type == DataType.String)
            {
                foreach (var agent in Rows)
                {
                    var text = ArrayOf(agent, spec, policy).Bytes;
                    text.CopyTo(message.Bytes(5, text.Length));
                }
            }
            else
            {
                int width = first.SizeAs(spec.Type);
                var data = message.Bytes(3, Rows.Count * width);
                for (int row = 0; row < Rows.Count; row++)
                    ArrayOf(Rows[row], spec, policy).CopyAs(spec.Type, data.Slice(row * width));
            }
            message.End(tensor);
            message.End(entry);
        }

        /// <summary>Writes the ids, and if any agent begins an episode, the flags and seeds.</summary>
        void WriteAgents(Message message)
        {
            bool anyReset = false;
            var ids = message.Bytes(15, 8 * Rows.Count);
            for (int row = 0; row < Rows.Count; row++)
            {
                BinaryPrimitives.WriteInt64LittleEndian(ids.Slice(8 * row), Rows[row].Id);
                anyReset |= Rows[row].NeedsReset;
            }
            if (!anyReset) return;
            var flags = message.Bytes(16, Rows.Count);
            for (int row = 0; row < Rows.Count; row++)
                flags[row] = (byte)(Rows[row].NeedsReset ? 1 : 0);
            int seeds = message.Begin(7);
            foreach (var agent in Rows) message.Varint(agent.Seed);
            message.End(seeds);
        }

        void WriteMask(Message message, TensorSpec? spec)
        {
            if (spec == null || !Rows.Exists(agent => agent.Current.HasMask)) return;
            var data = AddMatrix(message, 5, DataType.Bool, spec.Count);
            data.Fill(1);
            for (int row = 0; row < Rows.Count; row++)
                if (Rows[row].Current.HasMask)
                    Rows[row].Current.Mask.Bytes.CopyTo(data.Slice(row * spec.Count));
        }

        void WriteState(Message message)
        {
            int width = 0;
            foreach (var agent in Rows) width = Math.Max(width, agent.StateToSend.Length);
            if (width == 0) return;
            var data = AddMatrix(message, 8, DataType.UInt8, width);
            data.Clear();
            for (int row = 0; row < Rows.Count; row++)
                Rows[row].StateToSend.CopyTo(data.Slice(row * width));
        }

        /// <summary>Adds a tensor of [rows, width] bytes, which the caller must fill.</summary>
        Span<byte> AddMatrix(Message message, int field, DataType type, int width)
        {
            int tensor = message.Begin(field);
            message.Number(1, (long)type);
            message.Number(2, Rows.Count);
            message.Number(2, width);
            var data = message.Bytes(3, Rows.Count * width);
            message.End(tensor);
            return data;
        }

        static NamedArray ArrayOf(Agent agent, TensorSpec spec, PolicyInfo policy) =>
            agent.Current.Observation.Find(spec, policy)!;
    }
}
