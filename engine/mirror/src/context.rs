//! What every rule needs while one event is handled: the time, new tokens, and a place for effects.

use uuid::Uuid;

use crate::event::Effect;
use crate::message::{Message, ToHead, ToLeg, Token};
use crate::timing::{Timestamp, Timing};

pub struct Context<'a, D> {
    pub now: Timestamp,
    pub timing: &'a Timing,
    pub last_token: &'a mut Token,
    pub effects: &'a mut Vec<Effect<D>>,
}

impl<D> Context<'_, D> {
    pub fn token(&mut self) -> Token {
        self.last_token.serial += 1;
        *self.last_token
    }

    pub fn send_to_leg(&mut self, to: Uuid, message: ToLeg<D>) {
        let message = Message::ToLeg(message);
        self.effects.push(Effect::Send { to, message });
    }

    pub fn send_to_head(&mut self, to: Uuid, message: ToHead<D>) {
        let message = Message::ToHead(message);
        self.effects.push(Effect::Send { to, message });
    }
}
