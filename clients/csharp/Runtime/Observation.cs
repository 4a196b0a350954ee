#nullable enable
using System;
using System.Collections.Generic;
using System.Linq;
using System.Text;
using static System.Runtime.InteropServices.MemoryMarshal;

namespace Rollcast
{
    /// <summary>One agent's observations by name. Set copies, so one object can serve all agents.</summary>
    public sealed class Observation
    {
        internal const string Unnamed = "observation";

        // Those past `count` are kept for their buffers.
        readonly List<NamedArray> arrays = new List<NamedArray>();
        int count;

        public Observation Set(string name, ReadOnlySpan<float> numbers) =>
            Set(name, DataType.Float32, AsBytes(numbers));

        public Observation Set(string name, ReadOnlySpan<double> numbers) =>
            Set(name, DataType.Float64, AsBytes(numbers));

        public Observation Set(string name, ReadOnlySpan<int> numbers) =>
            Set(name, DataType.Int32, AsBytes(numbers));

        public Observation Set(string name, ReadOnlySpan<byte> pixels) =>
            Set(name, DataType.UInt8, pixels);

        public Observation Set(string name, string text)
        {
            var bytes = ArrayFor(name).Resize(DataType.String, Encoding.UTF8.GetByteCount(text));
            Encoding.UTF8.GetBytes(text.AsSpan(), bytes);
            return this;
        }

        /// <summary>Removes every name.</summary>
        public Observation Clear()
        {
            count = 0;
            return this;
        }

        internal string Names => string.Join(", ", arrays.Take(count).Select(each => each.Name));

        internal void CopyFrom(Observation other)
        {
            Clear();
            for (int i = 0; i < other.count; i++)
                Set(other.arrays[i].Name, other.arrays[i].Type, other.arrays[i].Bytes);
        }

        /// <summary>The array for one of a policy's observations. A lone one needs no name.</summary>
        internal NamedArray? Find(TensorSpec spec, PolicyInfo policy)
        {
            bool isLone = count == 1 && policy.Observations.Count == 1;
            return isLone && (spec.Name == Unnamed || arrays[0].Name == Unnamed)
                ? arrays[0]
                : Find(spec.Name);
        }

        NamedArray? Find(string name)
        {
            for (int i = 0; i < count; i++)
                if (arrays[i].Name == name) return arrays[i];
            return null;
        }

        Observation Set(string name, DataType type, ReadOnlySpan<byte> bytes)
        {
            bytes.CopyTo(ArrayFor(name).Resize(type, bytes.Length));
            return this;
        }

        NamedArray ArrayFor(string name)
        {
            if (Find(name) is NamedArray found) return found;
            if (count == arrays.Count) arrays.Add(new NamedArray());
            arrays[count].Name = name;
            return arrays[count++];
        }
    }

    /// <summary>One observation as the game gave it. The policy's type may not be known yet.</summary>
    sealed class NamedArray
    {
        byte[] buffer = Array.Empty<byte>();
        int length;

        public string Name = "";
        public DataType Type { get; private set; }
        public ReadOnlySpan<byte> Bytes => buffer.AsSpan(0, length);
        public int Count => Type == DataType.String ? 1 : length / Type.Size();

        public Span<byte> Resize(DataType type, int bytes)
        {
            if (buffer.Length < bytes) buffer = new byte[bytes];
            (Type, length) = (type, bytes);
            return buffer.AsSpan(0, bytes);
        }

        /// <summary>Why this cannot be sent as that observation, or else null.</summary>
        public string? Problem(TensorSpec spec)
        {
            if ((Type == DataType.String) != (spec.Type == DataType.String))
                return $"{spec} cannot be given as {Type}.";
            if (Type == DataType.UInt8 && spec.Type.IsFloat())
                return $"{spec} cannot be given as bytes, which are usually unscaled pixels.";
            if (spec.HasAnyLength ? Count == 0 : Count != spec.Count)
                return $"{spec} cannot be filled by {Count} elements.";
            if (Type != spec.Type && !spec.Type.IsFloat())
                for (int i = 0; i < Count; i++)
                    if (!spec.Type.Holds(Type.Get(Bytes, i)))
                        return $"{spec} cannot hold {Type.Get(Bytes, i)}, at index {i}.";
            return null;
        }

        public int SizeAs(DataType type) => type == Type ? length : Count * type.Size();

        public void CopyAs(DataType type, Span<byte> target)
        {
            if (type == Type) Bytes.CopyTo(target);
            else for (int i = 0; i < Count; i++) type.Set(target, i, Type.Get(Bytes, i));
        }
    }
}
