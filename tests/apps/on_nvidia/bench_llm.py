"""llama.cpp's tokens a second with and without a limit. Fails if the limit costs more than 2%."""

from __future__ import annotations

import sys
from statistics import median

from .gpu import BUILT, Gpu, limited, simulated_gpu
from .llama import Server, serve

LIMIT_MIB = 2048
MOST_COST = 0.02
# Like processes differ by several percent, so both servers are started anew for each round, and
# only the spread between rounds shows how exact the result is.
ROUNDS, PAIRS_IN_ROUND = 8, 30
# The idle server's threads must leave the processor to the other's GPU.
QUIET = ["--threads=1", "--poll=0"]


def speed(server: Server) -> float:
    """Of one token, so that a pair is too brief for the machine's load to change within it."""
    return float(server.complete("The", 1)["timings"]["prompt_per_second"])


def measure_round(gpu: Gpu) -> list[tuple[float, float]]:
    """Pairs of speeds, without and with the limit. The two take turns to go first."""
    with serve(gpu, None, *QUIET) as free, serve(gpu, LIMIT_MIB, *QUIET) as held:
        for server in free, held:
            if "offloaded 31/31 layers" not in server.log():
                sys.exit(f"the model is not all on the GPU:\n{server.log()}")
            speed(server)
        pairs = []
        for _ in range(PAIRS_IN_ROUND // 2):
            first, second, third, fourth = map(speed, [free, held, held, free])
            pairs += [(first, second), (fourth, third)]
        return pairs


def cost_of_limit(pairs: list[tuple[float, float]]) -> float:
    return median(1 - held / free for free, held in pairs)


def replaced_functions(gpu: Gpu) -> list[str]:
    described = gpu.run(limited(LIMIT_MIB, [BUILT / "vulkan-tests/describe"])).stdout
    if f"local heaps: {LIMIT_MIB}Mi" not in described:
        sys.exit(f"the layer is not at work:\n{described}")
    functions = [line for line in described.splitlines() if line.startswith("function:")]
    replaced = [line.split()[1] for line in functions if not line.endswith("libvulkan_lvp.so")]
    own = len(functions) - len(replaced)
    print(f"per-frame functions that are the driver's own: {own} of {len(functions)}")
    return replaced


def main() -> None:
    with simulated_gpu() as gpu:
        if replaced := replaced_functions(gpu):
            sys.exit(f"missed: the layer stands before {', '.join(replaced)}")
        rounds = [measure_round(gpu) for _ in range(ROUNDS)]
    pairs = [pair for one in rounds for pair in one]
    cost, costs = cost_of_limit(pairs), [cost_of_limit(one) for one in rounds]
    free, held = map(median, zip(*pairs))
    print(f"llama.cpp on lavapipe, tokens a second: {free:.3f} with no limit, {held:.3f} with one")
    certainty = f"median of {len(pairs)} pairs; rounds from {min(costs):+.1%} to {max(costs):+.1%}"
    print(f"cost of the limit: {cost:+.1%} ({certainty})")
    if cost > MOST_COST:
        sys.exit(f"missed: the target is at most {MOST_COST:.0%}")


if __name__ == "__main__":
    main()
