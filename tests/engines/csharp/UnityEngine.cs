// The least of Unity that the component and the page's script need.
using System;

namespace UnityEngine
{
    public class MonoBehaviour
    {
        static int lastId;
        readonly int id = --lastId;  // Unity gives negative ids to objects made at run time.

        public Transform transform { get; } = new Transform();
        public int GetInstanceID() => id;
    }

    public class Transform
    {
        public Vector3 position { get; set; }
    }

    public struct Vector3
    {
        public float x, y, z;

        public Vector3(float x, float y, float z) => (this.x, this.y, this.z) = (x, y, z);
        public float magnitude => MathF.Sqrt(x * x + y * y + z * z);
        public static Vector3 operator +(Vector3 a, Vector3 b) => new(a.x + b.x, a.y + b.y, a.z + b.z);
        public static Vector3 operator -(Vector3 a, Vector3 b) => a + -1 * b;
        public static Vector3 operator *(float k, Vector3 a) => new(k * a.x, k * a.y, k * a.z);
        public static Vector3 operator *(Vector3 a, float k) => k * a;
    }

    public static class Application
    {
        public static int targetFrameRate { get; set; }
    }

    public static class Time
    {
        public static float deltaTime => 1f / Application.targetFrameRate;
    }

    public static class Debug
    {
        public static void LogWarning(object message, MonoBehaviour context) => Console.WriteLine(message);
    }

    public class TooltipAttribute : Attribute
    {
        public TooltipAttribute(string tooltip) { }
    }

    public class DefaultExecutionOrder : Attribute
    {
        public DefaultExecutionOrder(int order) { }
    }
}
