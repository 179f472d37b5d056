//! Random cooperating programs, judged by the simulator's true count.

use gpuquota_agent_tests::{Host, Program, Run};
use gpuquota_limiter_tests::MIB;
use proptest::prelude::*;

use crate::OUT_OF_MEMORY;

/// Names, reservations and limits, in MiB. The last may borrow.
const CONTAINERS: [(&str, u64, u64); 3] = [("a", 3072, 3072), ("b", 2048, 2048), ("c", 2048, 4096)];
const RESERVED: u64 = 3072 + 2048 + 2048;
/// With two processes in a container, their stacks stay within the allowance.
const LARGEST_STACK: u64 = 950;
/// The most that a context or a graph of these programs takes.
const LARGEST_CONTEXT: u64 = 540 * MIB;
const LARGEST_GRAPH: u64 = 16 * MIB;
/// How far the limiter's count may be above the truth, for its estimates and its rounding.
const SLACK: u64 = 48 * MIB;

#[derive(Clone, Debug)]
enum Action {
    Allocate(u64),
    Free,
    Fill,
    /// Takes what is left of the reservation, by the true count.
    Claim,
    Launch(u64),
    Capture(u64),
    Exit,
    Restart,
    /// Lets the agent catch up. The other actions race it.
    Pause,
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        1 => (1..3 * MIB).prop_map(Action::Allocate),
        2 => (1..2000 * MIB).prop_map(Action::Allocate),
        1 => Just(Action::Free),
        4 => Just(Action::Fill),
        4 => Just(Action::Claim),
        5 => (100..LARGEST_STACK).prop_map(Action::Launch),
        1 => (1..300u64).prop_map(Action::Capture),
        1 => Just(Action::Exit),
        1 => Just(Action::Restart),
        2 => Just(Action::Pause),
    ]
}

struct Container {
    name: &'static str,
    reservation: u64,
    limit: u64,
    run: Run,
    programs: [Option<Program>; 2],
    stops: u64,
}

struct World {
    containers: Vec<Container>,
    host: Host,
    usable: u64,
}

/// What the GPU has free, and what each container holds.
struct Truth {
    free: u64,
    held: Vec<u64>,
}

impl World {
    fn new(profile: &str, spare: u64) -> Self {
        let mut host = Host::start(RESERVED + spare, &["--nvidia-profile", profile]);
        let containers = CONTAINERS.map(|(name, reservation, limit)| {
            let run = host.run(name, reservation, limit);
            Container { name, reservation, limit, run, programs: [None, None], stops: 0 }
        });
        Self { containers: containers.into(), host, usable: (RESERVED + spare) * MIB }
    }

    fn truth(&self) -> Truth {
        let (used, processes) = self.host.truth();
        let held = |container: &Container| {
            let is_own = |pid| container.programs.iter().flatten().any(|one| one.pid() == pid);
            processes.iter().filter(|(pid, _)| is_own(*pid)).map(|(_, used)| used).sum()
        };
        Truth { free: self.usable - used, held: self.containers.iter().map(held).collect() }
    }

    fn restart(&mut self, index: usize) {
        let container = &mut self.containers[index];
        container.programs = [None, None];
        container.run = self.host.run(container.name, container.reservation, container.limit);
    }

    fn unused(&self, index: usize, truth: &Truth) -> u64 {
        (self.containers[index].reservation * MIB).saturating_sub(truth.held[index])
    }

    fn act(&mut self, index: usize, process: usize, action: &Action) {
        if self.containers[index].programs[process].is_none() {
            let before = self.truth();
            let outcome = self.host.program(&self.containers[index].run);
            let outcome =
                outcome.map(|program| self.containers[index].programs[process] = Some(program));
            self.judge(index, &before, LARGEST_CONTEXT, outcome);
        }
        let before = self.truth();
        let claim = self.unused(index, &before).saturating_sub(SLACK).max(1);
        let Some(program) = &mut self.containers[index].programs[process] else { return };
        let (bytes, outcome) = match *action {
            Action::Allocate(bytes) => (bytes, program.allocate(bytes).map(drop)),
            Action::Claim => (claim, program.allocate(claim).map(drop)),
            Action::Fill => {
                let free = program.free().max(1);
                (free, program.allocate(free).map(drop))
            }
            Action::Capture(nodes) => (LARGEST_GRAPH, program.capture(nodes)),
            Action::Launch(mib) => match program.launch(mib) {
                // A launch goes straight to the driver, so nobody makes room for it.
                Err(OUT_OF_MEMORY) if before.free < mib * MIB + SLACK => (0, Ok(())),
                outcome => (0, outcome),
            },
            Action::Free => return program.free_last(),
            Action::Exit => return self.containers[index].programs[process] = None,
            Action::Restart => return self.restart(index),
            Action::Pause => return self.host.wait_readings(2),
        };
        self.judge(index, &before, bytes, outcome);
    }

    /// After the container at `asker` has asked for `bytes`.
    fn judge(&mut self, asker: usize, before: &Truth, bytes: u64, outcome: Result<(), u32>) {
        if let Err(error) = outcome {
            assert_eq!(error, OUT_OF_MEMORY);
            let (name, unused) = (self.containers[asker].name, self.unused(asker, before));
            assert!(
                bytes + SLACK > unused,
                "{name} was refused {bytes} bytes of {unused} unused: {}",
                self.host.status(name)
            );
        }
        for index in 0..self.containers.len() {
            let container = &mut self.containers[index];
            let stops = self.host.stops(container.name);
            if std::mem::replace(&mut container.stops, stops) == stops {
                continue;
            }
            assert!(
                before.held[index] > container.reservation * MIB,
                "killed within its reservation"
            );
            assert!(before.free < bytes + SLACK, "killed on a GPU with room");
            let unused = self.unused(asker, before);
            assert!(
                unused > 0 && outcome.is_ok(),
                "{index} was killed for nobody's good: {asker} had {unused} unused, asked for {bytes} \
                 and got {outcome:?}, with {} free and {:?} held",
                before.free,
                before.held,
            );
            self.restart(index);
        }
    }
}

proptest! {
    // Each case starts a driver and an agent, and races them, so a failing one is not shrunk.
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(16, |count| count.parse().unwrap()),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nobody_is_killed_on_a_gpu_with_room_and_no_reservation_goes_unmet(
        profile in prop::sample::select(["t4", "l4", "a100", "h100"].as_slice()),
        spare in prop::sample::select([0, 0, 1024, 16_384].as_slice()),
        steps in prop::collection::vec((0..CONTAINERS.len(), 0..2usize, action()), 60),
    ) {
        let mut world = World::new(profile, spare);
        for (container, process, action) in &steps {
            world.act(*container, *process, action);
        }
        world.host.outlast_grace();
        for container in &world.containers {
            prop_assert_eq!(world.host.stops(container.name), container.stops);
        }
    }
}
