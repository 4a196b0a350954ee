#nullable enable
using System;
using System.Collections.Generic;
using System.IO;
using System.Text;

namespace Rollcast
{
    /// <summary>A view of a received Tensor.</summary>
    readonly ref struct Tensor
    {
        public readonly DataType Type;
        public readonly ReadOnlySpan<byte> Data;

        public Tensor(ReadOnlySpan<byte> message)
        {
            this = default;
            for (var reader = new FieldReader(message); reader.Next();)
            {
                if (reader.Field == 1) Type = (DataType)reader.Number;
                if (reader.Field == 3) Data = reader.Bytes;
            }
        }

        /// <summary>One of so many rows. It is empty if the tensor was not sent.</summary>
        public ReadOnlySpan<byte> Row(int row, int rows)
        {
            if (!Data.IsEmpty && Data.Length % (rows * Type.Size()) != 0)
                throw new InvalidDataException($"A tensor does not have {rows} rows.");
            return Data.Slice(row * (Data.Length / rows), Data.Length / rows);
        }
    }

    /// <summary>Remembers the last few versions' strings, so that reading one allocates nothing.</summary>
    sealed class VersionNames
    {
        const int MaxCount = 32;
        readonly List<(byte[] Bytes, string Text)> known = new List<(byte[], string)>();

        public string Of(ReadOnlySpan<byte> name)
        {
            foreach (var (bytes, text) in known)
                if (name.SequenceEqual(bytes)) return text;
            if (known.Count == MaxCount) known.RemoveAt(0);
            known.Add((name.ToArray(), Encoding.UTF8.GetString(name)));
            return known[known.Count - 1].Text;
        }
    }

    /// <summary>A view of a received ActResponse. Damage raises InvalidDataException.</summary>
    readonly ref struct Response
    {
        public readonly Tensor Actions, State;
        public readonly ReadOnlySpan<byte> Info, Version;
        public readonly CrowdError? Error;

        /// <summary>The ids of the agents that were forced onto another version.</summary>
        public readonly HashSet<long>? Moved;

        /// <summary>Why rows were skipped, by row.</summary>
        public readonly Dictionary<long, string>? Skipped;

        /// <summary>With `draining`: the state of each agent that the stream held, by id.</summary>
        public readonly Dictionary<long, byte[]>? HandedOver;

        readonly ReadOnlySpan<byte> content;

        public Response(ReadOnlySpan<byte> message)
        {
            this = default;
            content = message;
            for (var reader = new FieldReader(message); reader.Next();)
            {
                switch (reader.Field)
                {
                    case 1: Actions = new Tensor(reader.Bytes); break;
                    case 2: Version = reader.Bytes; break;
                    case 4: State = new Tensor(reader.Bytes); break;
                    case 6: Error = ReadError(reader.Bytes); break;
                    case 8: HandedOver = ReadDraining(reader.Bytes); break;
                    case 10: ReadSkipped(reader.Bytes, Skipped ??= new Dictionary<long, string>()); break;
                    case 11: Info = reader.Bytes; break;
                    case 12:
                        while (!reader.Bytes.IsEmpty)
                            (Moved ??= new HashSet<long>()).Add(FieldReader.Varint(ref reader.Bytes));
                        break;
                }
            }
        }

        /// <summary>Fills the list with each row's version, or with none if they all have the same.</summary>
        public void ReadVersions(List<string> versions, VersionNames names)
        {
            versions.Clear();
            for (var reader = new FieldReader(content); reader.Next();)
                if (reader.Field == 7) versions.Add(names.Of(reader.Bytes));
        }

        static CrowdError ReadError(ReadOnlySpan<byte> message)
        {
            string[] fields = { "", "", "", "" };
            for (var reader = new FieldReader(message); reader.Next();)
                if (reader.Field is >= 1 and <= 4) fields[reader.Field - 1] = reader.Text;
            return new CrowdError(fields[0], fields[1], fields[2], fields[3]);
        }

        static void ReadSkipped(ReadOnlySpan<byte> message, Dictionary<long, string> skipped)
        {
            var (row, text) = (0L, "");
            for (var reader = new FieldReader(message); reader.Next();)
            {
                if (reader.Field == 1) row = reader.Number;
                if (reader.Field == 3) text = reader.Text;
            }
            skipped[row] = text;
        }

        static Dictionary<long, byte[]> ReadDraining(ReadOnlySpan<byte> message)
        {
            // A crowd's stream has one policy, so the names need not be read.
            var states = new Dictionary<long, byte[]>();
            for (var policies = new FieldReader(message); policies.Next();)
            {
                if (policies.Field != 1) continue;
                var ids = new List<long>();
                var state = new Tensor();
                for (var reader = new FieldReader(policies.Bytes); reader.Next();)
                {
                    while (reader.Field == 2 && !reader.Bytes.IsEmpty)
                        ids.Add(FieldReader.Varint(ref reader.Bytes));
                    if (reader.Field == 3) state = new Tensor(reader.Bytes);
                }
                for (int row = 0; row < ids.Count; row++)
                    states[ids[row]] = state.Row(row, ids.Count).ToArray();
            }
            return states;
        }

        public static bool IsDraining(ReadOnlySpan<byte> message)
        {
            for (var reader = new FieldReader(message); reader.Next();)
                if (reader.Field == 8) return true;
            return false;
        }
    }
}
