//! How version 2 of the peer protocol encodes a membership and a snapshot: UUIDs as integers, and
//! legs as one optional entry for each slot. Use it through `#[serde(with = "wire")]`.

use std::sync::Arc;

use davit_types::membership::{Gap, Leg, LegState, MAX_LEGS, Membership, SnapshotId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

pub trait Wire {
    type Form: Serialize + DeserializeOwned;

    fn to_wire(&self) -> Self::Form;
    fn from_wire(form: Self::Form) -> Self;
}

pub fn serialize<T: Wire, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.to_wire().serialize(serializer)
}

pub fn deserialize<'de, T: Wire, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Form::deserialize(deserializer).map(T::from_wire)
}

#[derive(Serialize, Deserialize)]
pub struct MembershipV2 {
    epoch: u64,
    head: u128,
    slots: [Option<(u128, LegState)>; MAX_LEGS as usize],
    size: u64,
    snapshots: Vec<<SnapshotId as Wire>::Form>,
    gaps: Vec<<Gap as Wire>::Form>,
}

impl Wire for Arc<Membership> {
    type Form = MembershipV2;

    fn to_wire(&self) -> MembershipV2 {
        MembershipV2 {
            epoch: self.epoch,
            head: self.head.as_u128(),
            slots: (self.slots()).map(|leg| leg.map(|leg| (leg.node.as_u128(), leg.state))),
            size: self.size,
            snapshots: self.snapshots.to_wire(),
            gaps: self.gaps.to_wire(),
        }
    }

    fn from_wire(form: MembershipV2) -> Self {
        let legs = (0..).zip(form.slots).filter_map(|(slot, leg)| {
            let (node, state) = leg?;
            let node = Uuid::from_u128(node);
            Some(Leg { node, slot, state })
        });
        Self::new(Membership {
            epoch: form.epoch,
            head: Uuid::from_u128(form.head),
            size: form.size,
            legs: legs.collect(),
            snapshots: Wire::from_wire(form.snapshots),
            gaps: Wire::from_wire(form.gaps),
        })
    }
}

impl Wire for SnapshotId {
    type Form = (u64, u128, u64);

    fn to_wire(&self) -> Self::Form {
        (self.epoch, self.uuid.as_u128(), self.size)
    }

    fn from_wire((epoch, uuid, size): Self::Form) -> Self {
        let uuid = Uuid::from_u128(uuid);
        Self { uuid, epoch, size }
    }
}

impl Wire for Gap {
    type Form = (u64, u64, Vec<u128>);

    fn to_wire(&self) -> Self::Form {
        let legs = self.legs.iter().map(Uuid::as_u128);
        (self.after, self.before, legs.collect())
    }

    fn from_wire((after, before, legs): Self::Form) -> Self {
        Self {
            after,
            before,
            legs: legs.into_iter().map(Uuid::from_u128).collect(),
        }
    }
}

impl<T: Wire> Wire for Vec<T> {
    type Form = Vec<T::Form>;

    fn to_wire(&self) -> Self::Form {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(form: Self::Form) -> Self {
        form.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    type Form = Option<T::Form>;

    fn to_wire(&self) -> Self::Form {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(form: Self::Form) -> Self {
        form.map(T::from_wire)
    }
}
