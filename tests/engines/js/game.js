// Plays a conformance scenario through the client's public interface, in a browser or in Node.

export function play({ Crowd }, { address, token, scenario }, print) {
  const emptyFrame = () => ({ answers: [], versions: [], invalid: [], lost: [], moved: [], errors: [] });
  let [tick, frame] = [0, emptyFrame()];
  const crowds = new Map();
  for (const { name: policy, mode, keep_state: keepState } of scenario.policies) {
    const callbacks = {
      onError: (error) => frame.errors.push(error.message),
      onInvalid: ({ id, tick }) => frame.invalid.push([policy, id, tick]),
      onMemoryLost: (ids) => frame.lost.push(...ids.map((id) => [policy, id])),
      onMoved: (ids) => frame.moved.push(...ids.map((id) => [policy, id])),
    };
    crowds.set(policy, new Crowd({ address, token, policy, mode, keepState, ...callbacks }));
  }

  function addReward(crowd, id, reward) {
    try {
      crowd.addReward(id, reward ?? NaN);
    } catch (error) {
      frame.errors.push(error.message);
    }
  }

  function apply({ op, policy, id, seed, observation, mask, reward }) {
    const crowd = crowds.get(policy);
    if (op === "reward") return addReward(crowd, id, reward);
    if (op !== "decide") return crowd[op](id, seed);
    const named = Object.entries(observation).map(([name, all]) => [name, all.map((n) => n ?? NaN)]);
    crowd.submit(id, Object.fromEntries(named), mask);
  }

  scenario.start.forEach(apply);
  setInterval(() => {
    scenario.cycle[tick % scenario.cycle.length].forEach(apply);
    let late = 0;
    for (const [policy, crowd] of crowds) {
      for (const { id, tick, action } of crowd.poll()) {
        frame.answers.push([policy, id, tick, action]);
        frame.versions.push(crowd.version(id));
      }
      late += crowd.late;
    }
    print(JSON.stringify({ tick: tick++, ...frame, late }));
    frame = emptyFrame();
  }, 1000 / 60);
}
