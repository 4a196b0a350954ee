#nullable enable
using System;
using System.Collections.Generic;
using System.IO;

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

    /// <summary>A view of a received ActResponse. Damage raises InvalidDataException.</summary>
    readonly ref struct Response
    {
        public readonly Tensor Actions, State;
        public readonly ReadOnlySpan<byte> Info;
        public readonly CrowdError? Error;

        /// <summary>Why rows were skipped, by row.</summary>
        public readonly Dictionary<long, string>? Skipped;

        /// <summary>With `draining`: the state of each agent that the stream held, by id.</summary>
        public readonly Dictionary<long, byte[]>? HandedOver;

        public Response(ReadOnlySpan<byte> message)
        {
            this = default;
            for (var reader = new FieldReader(message); reader.Next();)
            {
                switch (reader.Field)
                {
                    case 1: Actions = new Tensor(reader.Bytes); break;
                    case 4: State = new Tensor(reader.Bytes); break;
                    case 6: Error = ReadError(reader.Bytes); break;
                    case 8: HandedOver = ReadDraining(reader.Bytes); break;
                    case 10: ReadSkipped(reader.Bytes, Skipped ??= new Dictionary<long, string>()); break;
                    case 11: Info = reader.Bytes; break;
                }
            }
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
