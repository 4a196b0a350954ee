#nullable enable
using System;
using System.Buffers.Binary;
using System.IO;
using System.Text;

namespace Rollcast
{
    /// <summary>A reusable buffer that holds one protobuf message, and writes its fields.</summary>
    sealed class Message
    {
        const int LengthBytes = 5;
        byte[] bytes = new byte[4096];

        public int Length { get; set; }
        public Memory<byte> Content => bytes.AsMemory(0, Length);

        /// <summary>The room after the content, which is at minimum this large.</summary>
        public Memory<byte> Reserve(int count)
        {
            if (bytes.Length - Length < count)
                Array.Resize(ref bytes, Math.Max(Length + count, 2 * bytes.Length));
            return bytes.AsMemory(Length);
        }

        /// <summary>Adds bytes, which the caller must fill.</summary>
        public Span<byte> Append(int count)
        {
            var added = Reserve(count).Span.Slice(0, count);
            Length += count;
            return added;
        }

        public void Varint(long number)
        {
            ulong rest = (ulong)number;
            for (; rest >= 0x80; rest >>= 7) Append(1)[0] = (byte)(rest | 0x80);
            Append(1)[0] = (byte)rest;
        }

        public void Double(double number) =>
            BinaryPrimitives.WriteInt64LittleEndian(Append(8), BitConverter.DoubleToInt64Bits(number));

        public void Number(int field, long number)
        {
            Varint(field << 3);
            Varint(number);
        }

        public void Text(int field, string text)
        {
            int count = Encoding.UTF8.GetByteCount(text);
            Encoding.UTF8.GetBytes(text.AsSpan(), Bytes(field, count));
        }

        /// <summary>Adds a field of this many bytes, which the caller must fill.</summary>
        public Span<byte> Bytes(int field, int count)
        {
            Varint(field << 3 | 2);
            Varint(count);
            return Append(count);
        }

        /// <summary>Starts a field whose length is not yet known. Give the result to End.</summary>
        public int Begin(int field)
        {
            Varint(field << 3 | 2);
            Append(LengthBytes);
            return Length;
        }

        /// <summary>Fills in the length as a padded varint, so that the content need not move.</summary>
        public void End(int start)
        {
            for (int i = 0, rest = Length - start; i < LengthBytes; i++, rest >>= 7)
                bytes[start - LengthBytes + i] = (byte)(i < LengthBytes - 1 ? rest | 0x80 : rest);
        }
    }

    /// <summary>Steps through the fields of a protobuf message.</summary>
    ref struct FieldReader
    {
        ReadOnlySpan<byte> rest;
        public int Field;
        public long Number;
        public ReadOnlySpan<byte> Bytes;

        public FieldReader(ReadOnlySpan<byte> message)
        {
            this = default;
            rest = message;
        }

        public string Text => Encoding.UTF8.GetString(Bytes);

        public bool Next()
        {
            if (rest.IsEmpty) return false;
            long tag = Varint(ref rest);
            var start = rest;
            Field = (int)(tag >> 3);
            Number = 0;
            if ((tag & 7) == 0)
            {
                // With its bytes, a lone number can be read as a packed list of one.
                Number = Varint(ref rest);
                Bytes = start.Slice(0, start.Length - rest.Length);
                return true;
            }
            long length = (tag & 7) switch { 1 => 8, 2 => Varint(ref rest), 5 => 4, _ => -1 };
            if (length < 0 || length > rest.Length)
                throw new InvalidDataException("A field is damaged.");
            Bytes = rest.Slice(0, (int)length);
            rest = rest.Slice((int)length);
            return true;
        }

        /// <summary>Takes a number off the start of these bytes.</summary>
        public static long Varint(ref ReadOnlySpan<byte> bytes)
        {
            long number = 0;
            for (int i = 0; i < Math.Min(10, bytes.Length); i++)
            {
                number |= (long)(bytes[i] & 0x7F) << (7 * i);
                if (bytes[i] >= 0x80) continue;
                bytes = bytes.Slice(i + 1);
                return number;
            }
            throw new InvalidDataException("A number is damaged.");
        }
    }
}
