//! Particular histories of one node, and their right results.

use gpuquota_crds::cause::Cause;
use gpuquota_placement::Request;
use gpuquota_size::Bytes;

use super::world::{Container, World};
use crate::state::{Event, GpuChoice, Preparation, fixtures::id};

fn start(world: &mut World, pod: &str, container: Container) {
    world.create(pod, container);
    world.run(2);
}

/// It has 1Gi of the first GPU reserved, and holds `used`.
fn borrow(world: &mut World, pod: &str, priority: i32, used: u64) {
    let mut container = Container::new(&[0], 1024, 16_384);
    container.priority = priority;
    start(world, pod, container);
    world.allocate(pod, 0, used);
    assert_eq!(world.containers[pod].used[0], used);
}

fn fixed(gpus: &[usize], size: u64) -> Container {
    Container::new(gpus, size, size)
}

fn running(world: &World) -> String {
    let running = world.containers.iter().filter(|(_, one)| one.is_running);
    running.map(|(pod, _)| pod.as_str()).collect::<Vec<_>>().join(" ")
}

fn obstacle(world: &World, pod: &str) -> Option<(Cause, String)> {
    world.allocation(pod).obstacle().map(|obstacle| (obstacle.cause, obstacle.message))
}

fn busy(message: &str) -> Option<(Cause, String)> {
    Some((Cause::GpuMemoryBusy, message.into()))
}

#[test]
fn a_pod_whose_image_is_missing_keeps_nobody_off_a_gpu_and_gets_nobody_killed() {
    // In the second case it has been asked for before it became stuck.
    for was_asked in [false, true] {
        let mut world = World::new();
        borrow(&mut world, "borrower", 0, 14_336);
        world.apply(Event::KillsStopped(true));
        world.create("stuck", fixed(&[0], 4096));
        world.container("stuck").wants_to_start = was_asked;
        world.run(2);
        world.container("stuck").wants_to_start = false;
        world.run(if was_asked { 60 } else { 0 });
        world.apply(Event::KillsStopped(false));

        start(&mut world, "small", fixed(&[0], 512));
        world.run(10);
        assert_eq!((running(&world), world.killed.len()), ("borrower small".into(), 0));
        start(&mut world, "large", fixed(&[0], 4096));
        world.run(5);
        assert_eq!(
            (running(&world), &world.killed[..]),
            ("borrower large small".into(), &["borrower".to_owned()][..])
        );
    }
}

#[test]
fn a_pod_with_a_lost_gpu_keeps_nobody_off_its_healthy_one() {
    for wants_to_start in [false, true] {
        let mut world = World::new();
        world.gpus[1].is_lost = true;
        world.tick();
        world.create("two", fixed(&[0, 1], 4096));
        world.container("two").wants_to_start = wants_to_start;
        world.run(2);
        start(&mut world, "one", fixed(&[0], 1024));
        assert_eq!(running(&world), "one");
        assert_eq!(obstacle(&world, "two"), busy("GPU-1: it is lost").filter(|_| wants_to_start));
    }
}

#[test]
fn a_waiting_container_keeps_its_place_on_its_own_gpu_only_and_through_a_restart() {
    let mut world = World::new();
    for (pod, gpu, gib) in [("in", 0, 10), ("gone", 1, 16), ("large", 0, 10), ("small", 0, 1)] {
        start(&mut world, pod, fixed(&[gpu], gib << 10));
    }
    world.delete("gone");
    start(&mut world, "elsewhere", fixed(&[1], 1024));
    for _ in 0..2 {
        assert_eq!(
            ["large", "small", "elsewhere"].map(|pod| obstacle(&world, pod)),
            [
                busy("GPU-0: it has 6Gi free of 16Gi, and 10Gi is needed"),
                busy("GPU-0: an earlier container waits for it"),
                None
            ]
        );
        world.restart_agent();
        world.run(2);
    }
}

#[test]
fn memory_that_an_unmanaged_process_holds_is_not_free() {
    let with_taken = |mib| {
        let mut world = World::new();
        start(&mut world, "a", fixed(&[0], 16_384));
        world.exit("a");
        world.containers.insert("unmanaged".into(), fixed(&[0], 0));
        world.container("unmanaged").used[0] = mib;
        world.tick();
        world.run(1);
        obstacle(&world, "a")
    };
    assert_eq!(with_taken(4), None);
    assert!(with_taken(1384).unwrap().1.contains("leave less than 16Gi free"));
}

#[test]
fn on_a_gpu_that_comes_back_smaller_only_those_that_fit_start_again() {
    let mut world = World::new();
    for pod in ["a", "b"] {
        start(&mut world, pod, fixed(&[0], 6144));
        world.allocate(pod, 0, 6144);
    }
    world.resize_gpu(0, 8192);
    world.run(3);
    assert_eq!(running(&world), "b");
    assert_eq!(obstacle(&world, "a"), busy("GPU-0: it has 2Gi free of 8Gi, and 6Gi is needed"));
}

#[test]
fn a_gpu_that_shrinks_in_the_midst_of_a_start_holds_that_start_back() {
    let mut world = World::new();
    start(&mut world, "a", fixed(&[0], 10_240));
    world.exit("a");
    world.ask_to_start();
    world.resize_gpu(0, 8192);
    world.run(2);
    assert_eq!(running(&world), "");
}

#[test]
fn an_inflated_ledger_gets_only_its_own_container_killed() {
    let mut world = World::new();
    borrow(&mut world, "honest", 0, 7168);
    borrow(&mut world, "liar", 9, 8192);
    world.container("liar").lie = Some(8192);
    world.allocate("liar", 0, 1024);
    start(&mut world, "new", fixed(&[0], 4096));
    world.run(5);
    assert_eq!(world.killed, ["liar"]);
    assert!(world.containers["new"].is_running);
}

#[test]
fn a_disk_that_hangs_holds_up_no_kill_and_no_loan() {
    let mut world = World::new();
    start(&mut world, "over", fixed(&[0], 1024));
    start(&mut world, "borrower", Container::new(&[1], 1024, 4096));
    // None of the writes from here on ever ends.
    world.create("new", fixed(&[0], 1024));
    let over = world.container("over");
    (over.used[0], over.evades_limiter) = (4096, true);
    (0..3).for_each(|_| world.tick());
    world.allocate("borrower", 0, 4096);
    assert_eq!(
        (&world.killed[..], world.containers["borrower"].used[1]),
        (&["over".to_owned()][..], 4096)
    );
}

#[test]
fn a_loan_above_a_lowered_limit_outlives_the_agent() {
    let mut world = World::new();
    borrow(&mut world, "a", 0, 8192);
    world.set_limit("a", 2048);
    world.run(1);
    world.restart_agent();
    world.run(10);
    assert_eq!(
        (world.containers["a"].grant[0], world.allocation("a").held_on("GPU-0")),
        (2048, Bytes::gib(8))
    );
}

#[test]
fn each_reason_to_wait_has_its_cause() {
    let mut world = World::new();
    world.is_disk_full = true;
    start(&mut world, "a", fixed(&[0], 1024));
    assert_eq!(obstacle(&world, "a").unwrap().0, Cause::StateDirectoryUnwritable);
    world.is_disk_full = false;
    world.run(2);
    assert_eq!((running(&world), obstacle(&world, "a")), ("a".into(), None));

    let share = gpuquota_crds::pod_request::ContainerRequest::sized(1, Bytes::gib(17));
    let request = Request { containers: vec![("main".into(), share)], ..Request::default() };
    let (namespace, pod, slots, limit, priority) = Default::default();
    let gpus = GpuChoice::Choose { request: Box::new(request), suggested: Vec::new() };
    world.apply(Event::Prepare(
        Preparation { id: id("huge"), namespace, pod, slots, limit, priority, gpus }.into(),
    ));
    assert_eq!(obstacle(&world, "huge").unwrap().0, Cause::NeverFitsNode);
}

#[test]
fn a_container_cannot_keep_an_unused_loan_from_a_new_one_by_lying_or_by_asking_again() {
    let mut world = World::new();
    start(&mut world, "liar", Container::new(&[1], 1024, 16_384));
    world.allocate("liar", 0, 14_336);
    world.allocate("liar", 0, 1024);
    world.container("liar").lie = Some(14_336);
    world.create("new", fixed(&[1], 4096));
    for _ in 0..10 {
        world.apply(Event::Borrow { id: id("liar"), position: 0, bytes: Bytes::gib(14) });
        world.run(1);
    }
    assert_eq!((running(&world), world.killed.len()), ("liar new".into(), 0));
}
