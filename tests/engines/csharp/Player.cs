using System;
using System.Collections.Generic;
using System.Linq;
using System.Security.Cryptography.X509Certificates;
using System.Text.Json.Nodes;
using Rollcast;

/// <summary>A crowd that takes a scenario's operations, and writes its events into a frame.</summary>
sealed class Player
{
    public readonly Crowd Crowd;
    readonly Frame frame;

    public Player(JsonNode options, Frame frame)
    {
        this.frame = frame;
        string name = (string)options["name"], ca = (string)options["ca"];
        Crowd = new Crowd(new CrowdOptions
        {
            Addresses = ((string)options["address"]).Split(','),
            Policy = name,
            Token = (string)options["token"],
            Mode = Enum.Parse<Mode>((string)options["mode"] ?? "default", ignoreCase: true),
            KeepState = (bool?)options["keep_state"] switch
            {
                true => KeepState.On, false => KeepState.Off, null => KeepState.Auto,
            },
            CaCertificate = ca == null ? null : new X509Certificate2(ca),
            Fallback = options["fallback"] is JsonNode fallback ? Floats(fallback) : null,
            Timeout = TimeSpan.FromSeconds((double?)options["timeout"] ?? 5),
            Log = frame.Log.Add,
        });
        Crowd.Answered += answer =>
            frame.Answers.Add(new object[] { name, answer.Id, answer.Tick, answer.Action.ToArray() });
        Crowd.Answered += answer => frame.Versions.Add(Crowd.Version(answer.Id));
        Crowd.Invalid += invalid =>
        {
            frame.Invalid.Add(new object[] { name, invalid.Id, invalid.Tick });
            frame.Problems.Add(invalid.Message);
        };
        Crowd.MemoryLost += ids => frame.Lost.AddRange(ids.Select(id => new object[] { name, id }));
        Crowd.Moved += ids => frame.Moved.AddRange(ids.Select(id => new object[] { name, id }));
        Crowd.Error += error => frame.Errors.Add(error.ToString());
    }

    /// <summary>Parses an operation once, so that it is cheap to repeat.</summary>
    public Action Parse(JsonNode op)
    {
        long id = (long)op["id"];
        long? seed = (long?)op["seed"];
        bool[] mask = op["mask"]?.AsArray().Select(flag => (int)flag != 0).ToArray();
        return (string)op["op"] switch
        {
            "spawn" => () => Crowd.Spawn(id, seed),
            "reset" => () => Crowd.Reset(id),
            "leave" => () => Crowd.Leave(id),
            "reward" => () => AddReward(id, (double?)op["reward"] ?? double.NaN),
            "decide" => Decision(id, op["observation"], mask),
            var other => throw new NotSupportedException(other),
        };
    }

    void AddReward(long id, double reward)
    {
        try
        {
            Crowd.AddReward(id, reward);
        }
        catch (ArgumentException refusal)
        {
            frame.Errors.Add(refusal.Message);
        }
    }

    /// <summary>An array is a list of numbers, a string, or its bytes as "hex:00ff".</summary>
    Action Decision(long id, JsonNode given, bool[] mask)
    {
        if (given is JsonArray) return () => Crowd.Submit(id, Floats(given), mask);
        if (given is JsonValue && Bytes(given) is byte[] pixels) return () => Crowd.Submit(id, pixels, mask);
        if (given is JsonValue) return () => Crowd.Submit(id, (string)given, mask);
        var observation = new Observation();
        foreach (var (name, array) in given.AsObject())
        {
            if (array is JsonArray) observation.Set(name, Floats(array));
            else if (Bytes(array) is byte[] bytes) observation.Set(name, bytes);
            else observation.Set(name, (string)array);
        }
        return () => Crowd.Submit(id, observation, mask);
    }

    static byte[] Bytes(JsonNode text) =>
        ((string)text).StartsWith("hex:") ? Convert.FromHexString(((string)text)[4..]) : null;

    static float[] Floats(JsonNode list) => list.AsArray().Select(each => (float?)each ?? float.NaN).ToArray();
}

/// <summary>The events since the last line that was printed.</summary>
sealed class Frame
{
    public readonly List<object[]> Answers = new(), Invalid = new(), Lost = new(), Moved = new();
    public readonly List<string> Errors = new(), Problems = new(), Log = new(), Versions = new();

    public void Print(Dictionary<string, object> line)
    {
        var events = new Dictionary<string, System.Collections.IList>
        {
            ["answers"] = Answers, ["invalid"] = Invalid, ["lost"] = Lost, ["moved"] = Moved,
            ["errors"] = Errors, ["problems"] = Problems, ["log"] = Log, ["versions"] = Versions,
        };
        foreach (var (key, list) in events) line[key] = list;
        Console.WriteLine(System.Text.Json.JsonSerializer.Serialize(line));
        foreach (var list in events.Values) list.Clear();
    }
}
