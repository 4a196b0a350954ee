#nullable enable
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Text.RegularExpressions;

namespace Rollcast
{
    /// <summary>The name, type and shape of one agent's array.</summary>
    public sealed class TensorSpec
    {
        internal TensorSpec(ReadOnlySpan<byte> message)
        {
            var shape = new List<int>();
            for (var reader = new FieldReader(message); reader.Next();)
            {
                if (reader.Field == 1) Name = reader.Text;
                if (reader.Field == 2) Type = (DataType)reader.Number;
                while (reader.Field == 3 && !reader.Bytes.IsEmpty)
                    shape.Add((int)FieldReader.Varint(ref reader.Bytes));
            }
            if (!Enum.IsDefined(typeof(DataType), Type))
                throw new InvalidDataException($"{Name} has the unknown data type {Type}.");
            Shape = shape;
            HasAnyLength = shape.Contains(-1);
            Count = HasAnyLength ? -1 : shape.Aggregate(1, (product, each) => product * each);
        }

        public string Name { get; } = "";
        public DataType Type { get; }

        /// <summary>The shape, without an agent axis. -1 means any length.</summary>
        public IReadOnlyList<int> Shape { get; }

        /// <summary>The number of elements, or -1 for any.</summary>
        public int Count { get; }

        internal bool HasAnyLength { get; }

        public override string ToString() => $"{Name} ({Type}[{string.Join(", ", Shape)}])";
    }

    /// <summary>What a policy takes and gives, as the server describes it.</summary>
    public sealed class PolicyInfo
    {
        internal PolicyInfo(ReadOnlySpan<byte> message)
        {
            var (observations, actionNames) = (new List<TensorSpec>(), new List<string>());
            TensorSpec? action = null;
            for (var reader = new FieldReader(message); reader.Next();)
            {
                switch (reader.Field)
                {
                    case 1: Name = reader.Text; break;
                    case 2: Version = reader.Text; break;
                    case 3: observations.Add(new TensorSpec(reader.Bytes)); break;
                    case 5: action = new TensorSpec(reader.Bytes); break;
                    case 6: actionNames.Add(reader.Text); break;
                    case 7: Mask = new TensorSpec(reader.Bytes); break;
                    case 10: StateBytes = reader.Number; break;
                    case 11: ManifestJson = reader.Text; break;
                    case 12: MaxMessageBytes = Math.Min(reader.Number, 1 << 30); break;
                    case 13: MaxAgents = reader.Number; break;
                }
            }
            (Observations, ActionNames) = (observations, actionNames);
            Action = action ?? throw new InvalidDataException("The policy's description is missing.");
            // .NET Standard has no JSON parser. Inside a JSON string these quotes would be escaped.
            MaskIsOptional = Regex.IsMatch(ManifestJson, "\"mask_is_optional\":\\s*true");
        }

        public string Name { get; } = "";
        public string Version { get; } = "";
        public IReadOnlyList<TensorSpec> Observations { get; }
        public TensorSpec Action { get; }
        public IReadOnlyList<string> ActionNames { get; }

        /// <summary>The action mask's type and shape, or null if the policy takes none.</summary>
        public TensorSpec? Mask { get; }

        public bool MaskIsOptional { get; }

        /// <summary>The size of one agent's memory.</summary>
        public long StateBytes { get; }

        public string ManifestJson { get; } = "";

        internal long MaxMessageBytes { get; }
        internal long MaxAgents { get; }
    }
}
