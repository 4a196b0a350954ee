"""Plays a conformance scenario, given an address, a token, the file and perhaps a CA."""

import json
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np

from rollcast_client import Client, RollcastError
from rollcast_client.tensors import DTYPES


class Crowd:
    """One policy's agents. A tick's decisions share a submission, until an agent comes twice."""

    def __init__(self, client, name, **options):
        self.name, self.agents = name, client.agents(name, 0, **options)
        self._specs = client.describe(name).observations
        self._deciding, self._ticks, self._rewards = {}, {}, {}

    def apply(self, op, tick):
        if op["id"] in self._deciding:
            self._submit(tick)
        if op["op"] == "decide":
            self._deciding[op["id"]] = op
        elif op["op"] == "reward":
            self._rewards[op["id"]] = self._rewards.get(op["id"], 0) + op["reward"]
        elif op["op"] == "spawn":
            self.agents.join([op["id"]], seed=op["seed"])
        elif op["op"] == "reset":
            self.agents.reset(ids=[op["id"]], rewards=self._take_rewards([op["id"]]))
        else:
            self.agents.leave([op["id"]], rewards=self._take_rewards([op["id"]]))

    def _take_rewards(self, ids):
        if not self._rewards.keys().isdisjoint(ids):
            return [self._rewards.pop(agent, 0) for agent in ids]
        return None

    def poll(self, frame):
        self._submit(frame["tick"])
        try:
            actions = self.agents.poll()
        except RollcastError as error:
            actions = None
            frame["errors"].append(str(error))
        frame["lost"] += [[self.name, agent] for agent in self.agents.memory_lost]
        frame["moved"] += [[self.name, agent] for agent in self.agents.moved]
        frame["late"] += self.agents.late
        if actions is None:
            return
        ids, submissions, skipped = self.agents.answer
        rows = zip(ids.tolist(), submissions, actions, self.agents.versions, strict=True)
        for agent, submission, action, version in rows:
            decision = [self.name, agent, self._ticks[submission]]
            if agent in skipped:
                frame["invalid"].append(decision)
            else:
                frame["answers"].append([*decision, action.ravel().tolist()])
                frame["versions"].append(version)

    def _submit(self, tick):
        ops, self._deciding = self._deciding, {}
        if not ops:
            return
        observations = {
            spec.name: np.array(
                [op["observation"][spec.name] for op in ops.values()], DTYPES[spec.dtype]
            ).reshape(len(ops), *spec.shape)
            for spec in self._specs
        }
        masks = [op["mask"] for op in ops.values()]
        mask = None if None in masks else masks
        submission = self.agents.submit(
            observations,
            ids=list(ops),
            rewards=self._take_rewards(ops),
            mask=mask,
            skip_invalid=True,
        )
        self._ticks[submission] = tick


def play(address, token, file, ca=False):
    scenario, client = json.loads(Path(file).read_text()), Client(address, token=token, tls=ca)
    crowds, errors = {}, []
    for options in scenario["policies"]:
        try:
            crowds[options["name"]] = Crowd(client, **options)
        except RollcastError as error:
            errors.append(str(error))
    cycle = scenario["cycle"]
    for tick in count():
        frame = {
            "tick": tick,
            "answers": [],
            "versions": [],
            "invalid": [],
            "lost": [],
            "moved": [],
            "errors": errors,
            "late": 0,
        }
        for op in scenario["start"] * (tick == 0) + cycle[tick % len(cycle)]:
            if op["policy"] in crowds:
                crowds[op["policy"]].apply(op, tick)
        for crowd in crowds.values():
            crowd.poll(frame)
        print(json.dumps(frame), flush=True)
        errors = []
        time.sleep(1 / 60)


if __name__ == "__main__":
    play(*sys.argv[1:])
