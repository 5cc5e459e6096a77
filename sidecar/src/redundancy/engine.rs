//! The one task that owns a mirror's rules. It turns each input into their events, and executes
//! their effects.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use davit_mirror::{
    Command, Effect, Event, Extent, Head, Message, Node, REGION_SIZE, Reporter, Request,
    RequestError, RequestId, StartupState, Timestamp, Timing, ToHead, ToLeg, Write,
};
use davit_spdk::reactor;
use davit_types::membership::Membership;
use slab::Slab;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::compare::{Comparison, Comparisons};
use super::journal::Journal;
use super::local_io::LocalIo;
use super::mirror::{Input, Mirror, Reply, Setup};
use super::node_request::{NodeRequest, NodeRequests};
use crate::peers::{Connections, Frame, Payload, PeerEvent, PeerTransport};

const TICK: Duration = Duration::from_millis(50);
/// How long a head may take to clear its bitmap before it hands over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);
/// While clients are busy, no more is sent for copies in one tick.
const COPIED_PER_TICK: u64 = 2 * REGION_SIZE;

struct Engine {
    id: Uuid,
    mirror: Arc<Mirror>,
    rules: Node<Payload>,
    events: VecDeque<Event<Payload>>,
    effects: Vec<Effect<Payload>>,
    /// By request id. A request that was sent to another path keeps its entry until the rules end
    /// it.
    clients: Slab<Option<oneshot::Sender<Reply>>>,
    local_io: Rc<LocalIo>,
    peers: Connections<Mirror>,
    reporter: Reporter,
    comparisons: Comparisons,
    /// The membership that names the next head, and when it takes effect at the latest.
    handover: Option<(Arc<Membership>, Timestamp)>,
    /// What may yet be copied in this tick, if clients were busy in the last.
    copy_budget: Option<u64>,
}

/// The caller must serve the mirror's requests to the node.
pub fn start_mirror(
    setup: Setup,
    transport: &Arc<PeerTransport<Mirror>>,
) -> (Arc<Mirror>, mpsc::UnboundedReceiver<NodeRequest>) {
    let (inbox, inputs) = mpsc::unbounded_channel();
    let (for_node, requests) = mpsc::unbounded_channel();
    let for_node = NodeRequests(for_node);
    let mirror = Arc::new(Mirror::new(&setup, inbox));
    transport.register(&mirror);
    let (shared, transport) = (Arc::clone(&mirror), Arc::clone(transport));
    let index = usize::from(setup.volume.as_bytes()[0]) % reactor::all().len();
    reactor::all()[index].post(move || {
        let engine = Engine::run(shared, setup, transport, for_node, inputs);
        reactor::spawn(engine);
    });
    (mirror, requests)
}

impl Engine {
    async fn run(
        mirror: Arc<Mirror>,
        setup: Setup,
        transport: Arc<PeerTransport<Mirror>>,
        requests: NodeRequests,
        mut inputs: mpsc::UnboundedReceiver<Input>,
    ) {
        let (journal, bitmap) = Journal::load(requests.clone(), setup.condition).await;
        let (now, size) = (reactor::since_boot(), setup.state.membership.size);
        let startup = StartupState {
            state: setup.state,
            bitmap,
            clean: journal.is_clean(),
            snapshots: setup.snapshots,
        };
        let run = Uuid::new_v4().as_u64_pair().1;
        let mut engine = Self {
            id: setup.node,
            rules: Node::start(setup.node, Timing::default(), run, startup, now),
            events: [Event::Tick].into(),
            effects: Vec::new(),
            clients: Slab::new(),
            local_io: LocalIo::open(Arc::clone(&mirror), journal, requests, size),
            peers: Connections::new(setup.peers, Arc::clone(&mirror), transport),
            reporter: Reporter::new(now),
            comparisons: Comparisons::default(),
            handover: None,
            copy_budget: None,
            mirror,
        };
        reactor::spawn(tick(Arc::clone(&engine.mirror)));
        engine.process(now);
        while let Some(input) = inputs.recv().await
            && !engine.mirror.stopping.initialized()
        {
            let now = reactor::since_boot();
            engine.on_input(input, now);
            engine.process(now);
        }
        engine.mirror.read_lease.set(None);
        engine.local_io.drain().await;
        // Only now do the clients that are left get their answer.
        let _once = engine.mirror.stopped.set(());
    }

    fn on_input(&mut self, input: Input, now: Timestamp) {
        match input {
            Input::Event(Event::Tick) => self.tick(now),
            Input::Event(event) => self.events.push_back(event),
            Input::Request(request, reply) => self.submit(request, reply, now),
            Input::Update(spec) => {
                self.peers.addresses = spec.peers;
                self.on_membership(spec.membership.into(), now);
                self.reporter.retiring = spec.retire;
            }
            Input::Peer(PeerEvent::Accepted(from, host, secret, stream)) => {
                self.peers.accept(from, host, secret, *stream)
            }
            Input::Peer(PeerEvent::Connected(connection)) => self.peers.switch_to(connection),
            Input::Peer(PeerEvent::Received(connection, frame)) => {
                if let Some(from) = self.peers.note_received(connection, &frame, now) {
                    self.receive(from, frame);
                }
            }
            Input::Peer(PeerEvent::Lost(connection, error)) => self.lose(connection, &error),
            Input::Compare(extent, reply) => self.compare(extent, reply, now),
            Input::SendDigest(to, frame) => self.send(to, frame),
            Input::Stop => {}
        }
    }

    fn tick(&mut self, now: Timestamp) {
        self.copy_budget = self
            .mirror
            .is_busy
            .swap(false, Relaxed)
            .then_some(COPIED_PER_TICK);
        self.peers.follow_secret(now);
        for connection in self.peers.expired(now) {
            self.lose(connection, &io::ErrorKind::TimedOut.into());
        }
        self.events
            .extend(self.reporter.retiring.map(Event::Retire));
        self.events.push_back(Event::Tick);
    }

    fn submit(&mut self, request: Request<Payload>, reply: oneshot::Sender<Reply>, now: Timestamp) {
        if self.handover.is_some() || self.reporter.has_hold_expired(now) {
            return drop(reply.send(Err(RequestError::NotHead)));
        }
        if let Request::Write(write) = &request {
            self.comparisons.touch(write.extent.region());
        }
        let request_id = RequestId(self.clients.insert(Some(reply)) as u64);
        self.events.push_back(Event::Submitted {
            request_id,
            request,
        });
    }

    /// The next head would copy every dirty region before it completes a flush, so this head first
    /// stops writing and clears its bitmap. To the rules, the membership is only late.
    fn on_membership(&mut self, membership: Arc<Membership>, now: Timestamp) {
        let is_newer = membership.epoch > self.rules.membership().epoch;
        if !(is_newer && membership.head != self.id && self.rules.is_serving(now)) {
            self.events.push_back(Event::NewMembership(membership));
        } else if self.handover.is_none() {
            self.handover = Some((membership, now + HANDOVER_TIMEOUT));
        }
    }

    fn try_hand_over(&mut self, now: Timestamp) {
        let has_bits_to_clear = self.rules.head().is_some_and(Head::has_bits_to_clear);
        match self
            .handover
            .take_if(|(_, deadline)| !has_bits_to_clear || now > *deadline)
        {
            Some((membership, _)) => {
                let others = membership.legs_by_slot().filter(|it| it.node != self.id);
                for leg in others {
                    let frame = Frame::Message(Message::NewMembership(Arc::clone(&membership)));
                    self.peers.send_over(leg.node, true, frame);
                }
                self.events.push_back(Event::NewMembership(membership));
            }
            None => self.events.push_back(Event::ClearBitmap),
        }
    }

    fn receive(&mut self, from: Uuid, frame: Frame) {
        match frame {
            // A former leg keeps a membership that lists it, so that nobody takes it for a new leg.
            Frame::Message(Message::NewMembership(membership))
                if membership.state(self.id).is_none() => {}
            Frame::Message(message) => self.events.push_back(Event::Received { from, message }),
            Frame::DigestRequest { serial, extent } => {
                let mirror = Arc::clone(&self.mirror);
                self.local_io.digest(extent, move |digest| {
                    let frame = Frame::DigestReply { serial, digest };
                    mirror.post(Input::SendDigest(from, frame));
                });
            }
            Frame::DigestReply { serial, digest } => self.comparisons.answer(serial, digest),
        }
    }

    fn send(&mut self, to: Uuid, frame: Frame) {
        match to == self.id {
            true => self.receive(to, frame),
            false => self.peers.send(to, frame),
        }
    }

    fn lose(&mut self, connection: u64, error: &io::Error) {
        if let Some(closed) = self.peers.lose(connection, error) {
            self.events.push_back(closed);
            self.comparisons.abandon();
        }
    }

    fn compare(&mut self, extent: Extent, reply: oneshot::Sender<Comparison>, now: Timestamp) {
        let Some(head) = self.rules.head().filter(|head| head.is_serving(now)) else {
            return;
        };
        let (legs, region) = (self.rules.membership().in_sync(), extent.region());
        let count = self.rules.membership().in_sync().count();
        let serial = self
            .comparisons
            .begin(region, head.is_dirty(region), count, reply);
        legs.for_each(|node| self.send(node, Frame::DigestRequest { serial, extent }));
    }

    fn process(&mut self, now: Timestamp) {
        self.handle_events(now);
        if self.handover.is_some() {
            self.try_hand_over(now);
            self.handle_events(now);
        }
        let copied = self.local_io.copied.get();
        if let Some(report) = self.reporter.next_report(&self.rules, copied, now) {
            if !report.activity.serving {
                self.comparisons.abandon();
            }
            self.mirror.report.send_replace(report);
        }
        if self.reporter.has_hold_expired(now) {
            // Dropping a reply sends its client to another path.
            self.clients.iter_mut().for_each(|(_, reply)| *reply = None);
        }
    }

    fn handle_events(&mut self, now: Timestamp) {
        let mut effects = std::mem::take(&mut self.effects);
        while let Some(event) = self.events.pop_front() {
            self.rules.handle(now, event, &mut effects);
            let read_lease = self.rules.head().and_then(|it| it.reads_locally_until(now));
            self.mirror.read_lease.set(read_lease);
            effects
                .drain(..)
                .for_each(|effect| self.execute(effect, now));
        }
        self.effects = effects;
    }

    fn execute(&mut self, effect: Effect<Payload>, now: Timestamp) {
        match effect {
            Effect::Send { to, message } => {
                self.note_sent(&message, now);
                self.send(to, Frame::Message(message));
            }
            Effect::Run(task) => self.local_io.run_task(task),
            Effect::Store(state) => self.local_io.store(state),
            Effect::RequestChange { seen, change } => self.reporter.request(seen, change, now),
            Effect::Complete { request_id, result } => {
                let key = usize::try_from(request_id.0).unwrap_or(usize::MAX);
                if let Some(Some(reply)) = self.clients.try_remove(key) {
                    let _abandoned = reply.send(result);
                }
            }
        }
    }

    fn note_sent(&mut self, message: &Message<Payload>, now: Timestamp) {
        match message {
            Message::ToHead(ToHead::Renewed { .. }) => self.reporter.note_renewal(now),
            Message::ToLeg(ToLeg::Call {
                command: Command::Write(Write { data, .. }),
                ..
            }) if data.is_copy() => {
                self.copy_budget = self.copy_budget.map(|it| it.saturating_sub(data.length()));
                if self.copy_budget == Some(0) {
                    self.events.push_back(Event::Throttle);
                }
            }
            _ => {}
        }
    }
}

/// All of a reactor's mirrors tick together, so that an idle one wakes seldom.
async fn tick(mirror: Arc<Mirror>) {
    while !mirror.stopping.initialized() {
        let phase = reactor::since_boot().subsec_nanos() % TICK.subsec_nanos();
        reactor::sleep(TICK - Duration::from_nanos(phase.into())).await;
        mirror.post(Input::Event(Event::Tick));
    }
}
