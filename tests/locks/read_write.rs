//! Readers share a key, writers have it alone, and neither starves the other.

use demo::Db;

use crate::support::*;

on_every_store!(
    readers_of_every_form_overlap,
    readers_and_writers_of_several_processes_never_meet,
    a_plain_lock_is_the_write_side,
    a_writer_waits_for_the_last_reader,
    a_reader_behind_a_waiting_writer_waits,
    readers_behind_a_writer_enter_together,
    readers_enter_when_the_writer_ahead_gives_up,
    a_stream_of_readers_does_not_starve_a_writer,
    one_reader_losing_its_lease_leaves_the_others_theirs,
    a_read_re_enters_a_write,
    a_read_re_enters_a_read_past_a_waiting_writer,
    a_write_inside_a_read_is_an_error_at_once,
);
on_every_server!(a_killed_reader_blocks_only_until_its_own_ttl);

fn read(locker: &Locker) -> Lock {
    locker.lock("door").mode(Mode::Read)
}

fn write(locker: &Locker) -> Lock {
    locker.lock("door").mode(Mode::Write)
}

async fn readers_of_every_form_overlap(store: &Store) {
    let forms = every_form!(
        (key = "door", mode = read),
        Lock::new("door").mode(Mode::Read)
    );
    let (room, readers) = (Room::default(), 2 * forms.len());

    store.contend(&forms, |_| room.visit_once_it_has_held(readers));

    assert_eq!(room.peak(), readers);
}

/// What a writer adds to the `door` table while it is inside; a reader adds one.
const WRITER: i64 = 100;

pub async fn read_or_write(db: &Db, customer: u64) -> io::Result<()> {
    let (mode, weight) = match customer % 4 {
        1 => (Mode::Write, WRITER),
        _ => (Mode::Read, 1),
    };
    let lock = Lock::new("door").mode(mode).wait(HOUR);
    lock.run(|_| stay(db, weight)).await?
}

async fn readers_and_writers_of_several_processes_never_meet(store: &Store) {
    let db = Db::temporary().unwrap();

    let crowd = child::crowd(store, "readers and writers");
    crowd.arrive(&db, read_or_write).await.unwrap();

    assert_eq!(peak_weight(&db).await, WRITER);
}

async fn a_plain_lock_is_the_write_side(store: &Store) {
    for locker in [&store.locker, &store.rival] {
        let plain = hold(store.locker.lock("door")).await;
        refused(Busy, read(locker)).await;
        refused(Busy, write(locker)).await;
        plain.release().await.unwrap();

        let reader = hold(read(&store.locker)).await;
        refused(Busy, locker.lock("door")).await;
        reader.release().await.unwrap();
    }
}

async fn a_writer_waits_for_the_last_reader(store: &Store) {
    let first = hold(read(&store.locker)).await;
    let last = hold(read(&store.rival)).await;
    let writer = store
        .line_up(write(&store.another_process()), "door", 1)
        .await;

    first.release().await.unwrap();
    sleep(MOMENT).await;
    assert!(!writer.is_finished());

    last.release().await.unwrap();
    writer.await.unwrap().release().await.unwrap();
}

async fn a_reader_behind_a_waiting_writer_waits(store: &Store) {
    let (here, there) = (&store.locker, &store.rival);
    for (writer, late) in [(here, here), (here, there), (there, here), (there, there)] {
        let early = hold(read(here)).await;
        let writer = tokio::spawn(hold(write(writer).wait(HOUR)));
        until("the writer is in the queue", async || {
            touch(read(&store.another_process())).await.is_err()
        })
        .await;

        refused(Busy, read(late)).await;
        let late = tokio::spawn(hold(read(late).wait(HOUR)));
        early.release().await.unwrap();
        let writer = writer.await.unwrap();
        sleep(MOMENT).await;
        assert!(!late.is_finished());

        writer.release().await.unwrap();
        late.await.unwrap().release().await.unwrap();
    }
}

async fn readers_behind_a_writer_enter_together(store: &Store) {
    let writer = hold(write(&store.locker)).await;
    let lockers = [&store.locker, &store.rival].repeat(10);
    let readers = lockers.iter().map(|locker| hold(read(locker).wait(HOUR)));
    let readers = queue(join_all(readers)).await;

    let (readers, released) = tokio::join!(readers, writer.release());

    released.unwrap();
    assert!(readers.iter().all(|reader| reader.is_held()));
    release_all(readers).await;
}

async fn readers_enter_when_the_writer_ahead_gives_up(store: &Store) {
    let early = hold(read(&store.locker)).await;
    let writer = store.line_up(write(&store.rival), "door", 1).await;
    let late = store
        .line_up(read(&store.another_process()), "door", 2)
        .await;

    writer.abort();

    release_all([late.await.unwrap(), early]).await;
}

async fn a_stream_of_readers_does_not_starve_a_writer(store: &Store) {
    for writer in [&store.locker, &store.rival] {
        let (reading, written) = (Flag::default(), Flag::default());
        let readers = join_all((5..9).map(async |pace| {
            while !written.is_raised() {
                let lock = read(&store.locker).wait(HOUR);
                lock.run(|_| sleep(millis(pace))).await.unwrap();
                reading.raise();
            }
        }));
        let writer = async {
            reading.raised().await;
            touch(write(writer).wait(PATIENCE)).await.unwrap();
            written.raise();
        };

        tokio::join!(readers, writer);
    }
}

async fn one_reader_losing_its_lease_leaves_the_others_theirs(store: &Store) {
    let steady = hold(read(&store.locker)).await;

    let hung = read(&store.locker).max_hold(millis(300));
    expect_error(Lost, hung.run(|_| pending::<()>()).await);

    store.until_held("door", 1).await;
    assert!(steady.is_held());
    steady.release().await.unwrap();
}

async fn a_read_re_enters_a_write(store: &Store) {
    let outer = write(&store.locker).run(|outer| async move {
        let inner = read(&store.locker).run(|inner| async move {
            refused(Busy, read(&store.rival)).await;
            inner.fence()
        });
        assert_eq!(inner.await.unwrap(), outer.fence());
    });

    outer.await.unwrap();
}

async fn a_read_re_enters_a_read_past_a_waiting_writer(store: &Store) {
    let outer = read(&store.locker).run(|_| async {
        let writer = store.line_up(write(&store.rival), "door", 1).await;
        touch(read(&store.locker)).await.unwrap();
        [writer]
    });

    let [writer] = outer.await.unwrap();
    writer.await.unwrap().release().await.unwrap();
}

async fn a_write_inside_a_read_is_an_error_at_once(store: &Store) {
    let outer = read(&store.locker).run(|lease| async move {
        let upgrade = refused(Invalid, write(&store.locker).wait_forever()).await;
        assert_mentions(&upgrade, &["upgrade", "write lock"]);
        let blocking = write(&store.locker).wait_forever().run_blocking(|_| ());
        expect_error(Invalid, blocking);
        assert!(lease.is_held());
    });

    outer.await.unwrap();
}

async fn a_killed_reader_blocks_only_until_its_own_ttl(store: &Store) {
    let mut killed = store.child_holding("reader");
    let living = hold(read(&store.locker)).await;

    killed.kill();
    sleep(child::TTL + MARGIN).await;

    assert!(store.is_locked("door").await);
    living.release().await.unwrap();
    assert!(!store.is_locked("door").await);
}
