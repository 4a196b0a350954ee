using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Text.Json.Nodes;
using System.Threading;
using Rollcast;
using UnityEngine;

/// <summary>The small games that the tests run. The first argument chooses one.</summary>
static class Program
{
    static void Main(string[] arguments)
    {
        string[] rest = arguments[1..];
        switch (arguments[0])
        {
            case "scenario": PlayScenario(rest[0], rest[1], rest[2], rest.ElementAtOrDefault(3)); break;
            case "commands": FollowCommands(JsonNode.Parse(rest[0])); break;
            case "console": Chase.Main(rest); break;
            case "unity": PlayScene(rest[0]); break;
            case "walljump": Jump(rest[0]); break;
            case "garbage": MeasureGarbage(rest[0]); break;
            default: throw new NotSupportedException(arguments[0]);
        }
    }

    static void PlayScenario(string file, string address, string token, string ca)
    {
        var scenario = JsonNode.Parse(File.ReadAllText(file));
        var (frame, players) = (new Frame(), new Dictionary<string, Player>());
        foreach (var options in scenario["policies"].AsArray())
        {
            (options["address"], options["token"], options["ca"]) = (address, token, ca);
            players[(string)options["name"]] = new Player(options, frame);
        }
        List<Action> Parse(JsonNode ops) =>
            ops.AsArray().Select(op => players[(string)op["policy"]].Parse(op)).ToList();
        var cycle = scenario["cycle"].AsArray().Select(Parse).ToList();
        Parse(scenario["start"]).ForEach(apply => apply());
        for (int tick = 0; ; tick++)
        {
            cycle[tick % cycle.Count].ForEach(apply => apply());
            foreach (var player in players.Values) player.Crowd.Poll();
            frame.Print(new() { ["tick"] = tick, ["late"] = players.Values.Sum(each => each.Crowd.Late) });
            Thread.Sleep(16);
        }
    }

    /// <summary>Carries out one command per line of input, and prints what came of it.</summary>
    static void FollowCommands(JsonNode options)
    {
        var frame = new Frame();
        var player = new Player(options, frame);
        var crowd = player.Crowd;
        while (Console.ReadLine() is string line)
        {
            var (op, result) = (JsonNode.Parse(line), new Dictionary<string, object>());
            try
            {
                switch ((string)op["op"])
                {
                    case "poll": crowd.Poll(); break;
                    case "dispose": crowd.Dispose(); break;
                    case "action": result["action"] = crowd.Action((long)op["id"]).ToArray(); break;
                    case "poll_in_listener":
                        crowd.Answered += answer => { if (answer.Id == (long)op["id"]) crowd.Poll(); };
                        break;
                    default: player.Parse(op)(); break;
                }
            }
            catch (Exception failure) when (failure is ArgumentException or InvalidOperationException)
            {
                result["thrown"] = failure.Message;
            }
            (result["late"], result["connected"]) = (crowd.Late, crowd.IsConnected);
            frame.Print(result);
        }
    }

    /// <summary>Calls the component and the page's script as Unity would.</summary>
    static void PlayScene(string address)
    {
        var rollcast = new RollcastCrowd { address = address, policy = "chase" };
        var target = new Transform { position = new Vector3(-0.4f, 0.3f, 0) };
        var chaser = new Chaser { rollcast = rollcast, target = target };
        void Send(string method, params MonoBehaviour[] scripts)
        {
            foreach (var script in scripts)
                script.GetType().GetMethod(method, BindingFlags.Instance | BindingFlags.NonPublic)?.Invoke(script, null);
        }
        Send("Awake", chaser, rollcast);
        Send("OnEnable", chaser, rollcast);
        while ((target.position - chaser.transform.position).magnitude > 0.1f)
        {
            Send("FixedUpdate", chaser, rollcast);
            Send("Update", chaser, rollcast);
            Thread.Sleep(16);
        }
        Send("OnDestroy", rollcast);  // A scene's objects go in any order.
        Send("OnDisable", chaser);
        Console.WriteLine("Reached the target.");
    }

    /// <summary>Prints the sampled jumps of agents that may jump, and then of agents that may not.</summary>
    static void Jump(string address)
    {
        using var crowd = new Crowd(new CrowdOptions { Address = address, Policy = "walljump" });
        var jumps = new SortedDictionary<long, int>();
        crowd.Answered += answer => jumps[answer.Id] = (int)answer.Action[3];
        for (int id = 0; id < 200; id++)
        {
            crowd.Spawn(id, seed: 0);
            WallJump.Decide(crowd, id, new float[210], new float[210], new float[24], canJump: id < 100);
        }
        for (; jumps.Count < 200; Thread.Sleep(1)) crowd.Poll();
        Console.WriteLine($"{jumps.Values.Take(100).Sum()} {jumps.Values.Skip(100).Sum()}");
    }

    /// <summary>Prints the bytes that the game's thread allocates for a decision of 200 agents.</summary>
    static void MeasureGarbage(string address)
    {
        const int Agents = 200, Rounds = 50;
        using var crowd = new Crowd(new CrowdOptions { Address = address, Policy = "chase" });
        var (observation, answers, before) = (new float[4], 0, 0L);
        crowd.Answered += answer => answers += crowd.Action(answer.Id).Length / 2;
        for (int id = 0; id < Agents; id++) crowd.Spawn(id);
        for (int round = 1; round <= 2 * Rounds; round++)
        {
            for (int id = 0; id < Agents; id++) crowd.Submit(id, observation);
            for (; answers < round * Agents; Thread.Sleep(1)) crowd.Poll();
            if (round == Rounds) before = GC.GetAllocatedBytesForCurrentThread();
        }
        Console.WriteLine((GC.GetAllocatedBytesForCurrentThread() - before) / Rounds);
    }
}
