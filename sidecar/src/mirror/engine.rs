//! The one task that owns a volume's rules. It turns all that happens into their events, and has
//! their effects carried out.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use davit_mirror::{
    Command, Effect, Event, Extent, Head, Message, Node, REGION_SIZE, Request, RequestError,
    RequestId, Response, StartupState, Timestamp, Timing, ToHead, ToLeg,
};
use davit_spdk::reactor;
use davit_types::membership::Membership;
use slab::Slab;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::errand::Errands;
use super::frame::Frame;
use super::journal::Journal;
use super::payload::Payload;
use super::peers::Peers;
use super::reporter::Reporter;
use super::scrub::{Comparisons, Verdict};
use super::switchboard::Connection;
use super::workshop::Workshop;
use super::{Mirror, Secret, Setup, Switchboard};

const TICK: Duration = Duration::from_millis(50);
/// How long a head may take to clear its marks before it hands over.
const LONGEST_PARTING: Duration = Duration::from_secs(1);
/// While clients are busy, no more is sent for copies in one tick.
const COPIED_PER_TICK: u64 = 2 * REGION_SIZE;

pub type Reply = Result<Response<Payload>, RequestError>;

pub enum Input {
    Event(Event<Payload>),
    Request(Request<Payload>, oneshot::Sender<Reply>),
    Told {
        membership: Arc<Membership>,
        peers: BTreeMap<Uuid, SocketAddr>,
        retire: Option<Uuid>,
    },
    Called(Uuid, Ipv6Addr, Secret, Box<Connection>),
    /// These three name a line.
    Connected(u64),
    Heard(u64, Frame),
    Lost(u64, io::Error),
    Compare(Extent, oneshot::Sender<Verdict>),
    /// The digest that a head, which may be this one, has asked for.
    Answer(Uuid, Frame),
    Stop,
}

pub struct Engine {
    id: Uuid,
    mirror: Arc<Mirror>,
    rules: Node<Payload>,
    events: VecDeque<Event<Payload>>,
    effects: Vec<Effect<Payload>>,
    /// By ticket. One that was sent to another path keeps its place until the rules end it.
    clients: Slab<Option<oneshot::Sender<Reply>>>,
    workshop: Rc<Workshop>,
    peers: Peers,
    reporter: Reporter,
    comparisons: Comparisons,
    /// The record that names the next head, and when it counts at the latest.
    parting: Option<(Arc<Membership>, Timestamp)>,
    /// What may yet be copied in this tick, if clients were busy in the last.
    allowance: Option<u64>,
}

impl Engine {
    pub async fn run(
        mirror: Arc<Mirror>,
        setup: Setup,
        switchboard: Arc<Switchboard>,
        errands: Errands,
        mut inputs: mpsc::UnboundedReceiver<Input>,
    ) {
        let (journal, bitmap) = Journal::load(errands.clone(), setup.past).await;
        let (now, size) = (reactor::since_boot(), setup.standing.membership.size);
        let found = StartupState {
            state: setup.standing,
            bitmap,
            same_boot: journal.is_of_this_boot(),
            snapshots: setup.snapshots,
        };
        let run = Uuid::new_v4().as_u64_pair().1;
        let mut engine = Self {
            id: setup.node,
            rules: Node::start(setup.node, Timing::default(), run, found, now),
            events: [Event::Tick].into(),
            effects: Vec::new(),
            clients: Slab::new(),
            workshop: Workshop::open(Arc::clone(&mirror), journal, errands, size),
            peers: Peers::new(setup.peers, Arc::clone(&mirror), switchboard),
            reporter: Reporter::new(now),
            comparisons: Comparisons::default(),
            parting: None,
            allowance: None,
            mirror,
        };
        reactor::spawn(tick(Arc::clone(&engine.mirror)));
        engine.settle(now);
        while let Some(input) = inputs.recv().await
            && !engine.mirror.stopping.initialized()
        {
            let now = reactor::since_boot();
            engine.take(input, now);
            engine.settle(now);
        }
        engine.mirror.permit.set(None);
        engine.workshop.drain().await;
        // Only now do the clients that are left get their answer.
        let _once = engine.mirror.stopped.set(());
    }

    fn take(&mut self, input: Input, now: Timestamp) {
        match input {
            Input::Event(Event::Tick) => self.tick(now),
            Input::Event(event) => self.events.push_back(event),
            Input::Request(request, reply) => self.submit(request, reply, now),
            Input::Told {
                membership,
                peers,
                retire,
            } => {
                self.peers.addresses = peers;
                self.learn(membership, now);
                self.reporter.retire(retire);
            }
            Input::Called(from, host, secret, connection) => {
                self.peers.accept(from, host, secret, *connection)
            }
            Input::Connected(line) => self.peers.switch_to(line),
            Input::Heard(line, frame) => {
                if let Some(from) = self.peers.hear(line, &frame, now) {
                    self.receive(from, frame);
                }
            }
            Input::Lost(line, error) => self.lose(line, &error),
            Input::Compare(extent, reply) => self.compare(extent, reply, now),
            Input::Answer(to, frame) => self.send(to, frame),
            Input::Stop => {}
        }
    }

    fn tick(&mut self, now: Timestamp) {
        self.allowance = self
            .mirror
            .is_busy
            .swap(false, Relaxed)
            .then_some(COPIED_PER_TICK);
        self.peers.follow_secret(now);
        for line in self.peers.expired(now) {
            self.lose(line, &io::ErrorKind::TimedOut.into());
        }
        self.events
            .extend(self.reporter.retiring().map(Event::Retire));
        self.events.push_back(Event::Tick);
    }

    fn submit(&mut self, request: Request<Payload>, reply: oneshot::Sender<Reply>, now: Timestamp) {
        if self.parting.is_some() || self.reporter.has_given_up(now) {
            return drop(reply.send(Err(RequestError::NotHead)));
        }
        if let Request::Write { extent, .. } = &request {
            self.comparisons.touch(extent.region());
        }
        let request_id = RequestId(self.clients.insert(Some(reply)) as u64);
        self.events.push_back(Event::Submitted {
            request_id,
            request,
        });
    }

    /// The next head would copy every marked region before it completes a flush, so this one
    /// first stops writing and clears its marks. To the rules, the record is merely late.
    fn learn(&mut self, membership: Arc<Membership>, now: Timestamp) {
        let is_news = membership.epoch > self.rules.membership().epoch;
        if !(is_news && membership.head != self.id && self.rules.is_serving(now)) {
            self.events.push_back(Event::NewMembership(membership));
        } else if self.parting.is_none() {
            self.parting = Some((membership, now + LONGEST_PARTING));
        }
    }

    fn part(&mut self, now: Timestamp) {
        let has_bits_to_clear = self.rules.head().is_some_and(Head::has_bits_to_clear);
        match self
            .parting
            .take_if(|(_, deadline)| !has_bits_to_clear || now > *deadline)
        {
            Some((membership, _)) => {
                let others = membership.legs_by_slot().filter(|it| it.node != self.id);
                for member in others {
                    let news = Frame::Rule(Message::NewMembership(Arc::clone(&membership)));
                    self.peers.send_over(member.node, true, news);
                }
                self.events.push_back(Event::NewMembership(membership));
            }
            None => self.events.push_back(Event::ClearBitmap),
        }
    }

    fn receive(&mut self, from: Uuid, frame: Frame) {
        match frame {
            // A former leg goes on calling itself one, so that nobody takes it for a new one.
            Frame::Rule(Message::NewMembership(membership))
                if membership.state(self.id).is_none() => {}
            Frame::Rule(message) => self.events.push_back(Event::Received { from, message }),
            Frame::Fingerprint { serial, extent } => {
                let mirror = Arc::clone(&self.mirror);
                self.workshop.fingerprint(extent, move |digest| {
                    mirror.post(Input::Answer(from, Frame::Fingerprinted { serial, digest }));
                });
            }
            Frame::Fingerprinted { serial, digest } => self.comparisons.answer(serial, digest),
        }
    }

    fn send(&mut self, to: Uuid, frame: Frame) {
        match to == self.id {
            true => self.receive(to, frame),
            false => self.peers.send(to, frame),
        }
    }

    fn lose(&mut self, line: u64, error: &io::Error) {
        if let Some(closed) = self.peers.lose(line, error) {
            self.events.push_back(closed);
            self.comparisons.abandon();
        }
    }

    fn compare(&mut self, extent: Extent, reply: oneshot::Sender<Verdict>, now: Timestamp) {
        let Some(head) = self.rules.head().filter(|head| head.is_serving(now)) else {
            return;
        };
        let (legs, region) = (self.rules.membership().in_sync(), extent.region());
        let count = self.rules.membership().in_sync().count();
        let serial = self
            .comparisons
            .begin(region, head.is_dirty(region), count, reply);
        legs.for_each(|node| self.send(node, Frame::Fingerprint { serial, extent }));
    }

    fn settle(&mut self, now: Timestamp) {
        self.handle_events(now);
        if self.parting.is_some() {
            self.part(now);
            self.handle_events(now);
        }
        let copied = self.workshop.copied.get();
        if let Some(report) = self.reporter.review(&self.rules, copied, now) {
            if !report.activity.serving {
                self.comparisons.abandon();
            }
            self.mirror.report.send_replace(report);
        }
        if self.reporter.has_given_up(now) {
            // Dropping a reply sends its client to another path.
            self.clients.iter_mut().for_each(|(_, reply)| *reply = None);
        }
    }

    fn handle_events(&mut self, now: Timestamp) {
        let mut effects = std::mem::take(&mut self.effects);
        while let Some(event) = self.events.pop_front() {
            self.rules.handle(now, event, &mut effects);
            let permit = self.rules.head().and_then(|it| it.reads_locally_until(now));
            self.mirror.permit.set(permit);
            effects
                .drain(..)
                .for_each(|effect| self.carry_out(effect, now));
        }
        self.effects = effects;
    }

    fn carry_out(&mut self, effect: Effect<Payload>, now: Timestamp) {
        match effect {
            Effect::Send { to, message } => {
                self.observe(&message, now);
                self.send(to, Frame::Rule(message));
            }
            Effect::Run(task) => self.workshop.work(task),
            Effect::Store(standing) => self.workshop.store(standing),
            Effect::RequestChange { seen, change } => self.reporter.ask(seen, change, now),
            Effect::Complete { request_id, result } => {
                let place = usize::try_from(request_id.0).unwrap_or(usize::MAX);
                if let Some(Some(reply)) = self.clients.try_remove(place) {
                    let _abandoned = reply.send(result);
                }
            }
        }
    }

    fn observe(&mut self, message: &Message<Payload>, now: Timestamp) {
        match message {
            Message::ToHead(ToHead::Renewed { .. }) => self.reporter.note_lease(now),
            Message::ToLeg(ToLeg::Call {
                command: Command::Write { data, .. },
                ..
            }) if data.is_copy() => {
                self.allowance = self.allowance.map(|it| it.saturating_sub(data.weight()));
                if self.allowance == Some(0) {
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
