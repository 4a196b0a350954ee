#nullable enable
using System;
using System.IO;
using static System.Runtime.InteropServices.MemoryMarshal;

namespace Rollcast
{
    /// <summary>The type of an array's elements, numbered as in policy.proto.</summary>
    public enum DataType
    {
        Float32 = 1, Float64, UInt8, Int8, Int16, Int32, Int64, Bool, String, UInt16, UInt32, UInt64,
    }

    /// <summary>Reads and writes numbers in the machine's byte order, which must be little-endian.</summary>
    static class Elements
    {
        public static bool IsFloat(this DataType type) =>
            type is DataType.Float32 or DataType.Float64;

        public static int Size(this DataType type) => type switch
        {
            DataType.UInt8 or DataType.Int8 or DataType.Bool or DataType.String => 1,
            DataType.Int16 or DataType.UInt16 => 2,
            DataType.Float32 or DataType.Int32 or DataType.UInt32 => 4,
            DataType.Float64 or DataType.Int64 or DataType.UInt64 => 8,
            _ => throw new InvalidDataException($"The data type {type} is unknown."),
        };

        /// <summary>Whether an integer type, or Bool, holds this number exactly.</summary>
        public static bool Holds(this DataType type, double number)
        {
            double count = type == DataType.Bool ? 2 : Math.Pow(256, type.Size());
            bool isSigned = type is DataType.Int8 or DataType.Int16 or DataType.Int32 or DataType.Int64;
            double minimum = isSigned ? -count / 2 : 0;
            return number == Math.Floor(number) && number >= minimum && number < minimum + count;
        }

        public static double Get(this DataType type, ReadOnlySpan<byte> array, int index)
        {
            var bytes = array.Slice(index * type.Size());
            return type switch
            {
                DataType.Float32 => Read<float>(bytes),
                DataType.Float64 => Read<double>(bytes),
                DataType.Int8 => (sbyte)bytes[0],
                DataType.Int16 => Read<short>(bytes),
                DataType.Int32 => Read<int>(bytes),
                DataType.Int64 => Read<long>(bytes),
                DataType.UInt16 => Read<ushort>(bytes),
                DataType.UInt32 => Read<uint>(bytes),
                DataType.UInt64 => Read<ulong>(bytes),
                _ => bytes[0],
            };
        }

        public static void Set(this DataType type, Span<byte> array, int index, double number)
        {
            long bits = type switch
            {
                DataType.Float32 => BitConverter.SingleToInt32Bits((float)number),
                DataType.Float64 => BitConverter.DoubleToInt64Bits(number),
                DataType.UInt64 => (long)(ulong)number,
                _ => (long)number,
            };
            for (int i = 0, size = type.Size(); i < size; i++)
                array[index * size + i] = (byte)(bits >> (8 * i));
        }
    }
}
