//! How simplyblock numbers its reactors, and which of its threads runs on which.

use std::ops::Range;

use davit_api::CpuSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// SPDK is built for no more.
pub const MAX_CORES: usize = 128;
const MAX_CPU: u32 = 8191;

/// The CPU of each reactor, written like `0@4,1@6`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Lcores(pub Vec<u32>);

#[derive(Debug, thiserror::Error)]
#[error("give 1 to {MAX_CORES} pairs like 0@4,1@6, numbered from 0 and with no CPU twice")]
pub struct InvalidLcores;

impl Lcores {
    pub fn cpus(&self) -> CpuSet {
        self.0.iter().copied().collect()
    }

    /// In hexadecimal, and as wide as it needs to be.
    pub fn mask(&self) -> String {
        let cpus = self.cpus();
        let digit = |place: u32| {
            let bits = (0..4).filter(|bit| cpus.contains(4 * place + bit));
            format!("{:x}", bits.map(|bit| 1 << bit).sum::<u8>())
        };
        let places = 0..=cpus.iter().max().unwrap_or(0) / 4;
        format!("0x{}", places.rev().map(digit).collect::<String>())
    }
}

impl TryFrom<String> for Lcores {
    type Error = InvalidLcores;

    fn try_from(text: String) -> Result<Self, InvalidLcores> {
        let cpu = |(place, pair): (usize, &str)| {
            let (index, cpu) = pair.trim().split_once('@')?;
            let in_order = place < MAX_CORES && index.parse() == Ok(place);
            cpu.parse().ok().filter(|cpu| in_order && *cpu <= MAX_CPU)
        };
        let cpus: Option<_> = text.split(',').enumerate().map(cpu).collect();
        cpus.map(Self)
            .filter(|cores| cores.cpus().len() == cores.0.len())
            .ok_or(InvalidLcores)
    }
}

impl From<Lcores> for String {
    fn from(cores: Lcores) -> Self {
        let pairs = cores.0.iter().enumerate();
        let pairs: Vec<_> = pairs.map(|(index, cpu)| format!("{index}@{cpu}")).collect();
        pairs.join(",")
    }
}

/// Reactors by their index, not by their CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Roles {
    app_thread_core: Vec<usize>,
    jm_cpu_core: Vec<usize>,
    jc_singleton_core: Vec<usize>,
    lvol_poller_core: Vec<usize>,
    alceml_cpu_cores: Vec<usize>,
    distrib_cpu_cores: Vec<usize>,
    poller_cpu_cores: Vec<usize>,
    alceml_worker_cpu_cores: Vec<usize>,
    compression_core: Vec<usize>,
}

impl Roles {
    pub fn assign(cores: usize, devices: usize) -> Self {
        let ([jm, jc, lvol], [alceml, distrib, poller]) = layout(cores, devices);
        Self {
            app_thread_core: vec![0],
            jm_cpu_core: vec![jm],
            jc_singleton_core: vec![jc],
            lvol_poller_core: vec![lvol],
            alceml_cpu_cores: alceml.collect(),
            distrib_cpu_cores: distrib.collect(),
            poller_cpu_cores: poller.collect(),
            ..Self::default()
        }
    }

    pub fn distribs(&self) -> usize {
        self.distrib_cpu_cores.len().clamp(2, 12)
    }

    pub fn fits(&self, cores: usize) -> bool {
        let roles = [
            &self.app_thread_core,
            &self.jm_cpu_core,
            &self.jc_singleton_core,
            &self.lvol_poller_core,
            &self.alceml_cpu_cores,
            &self.distrib_cpu_cores,
            &self.poller_cpu_cores,
            &self.alceml_worker_cpu_cores,
            &self.compression_core,
        ];
        roles.into_iter().flatten().all(|index| *index < cores)
    }
}

/// The reactors of jm, jc and lvol, then those of alceml, distrib and poller.
fn layout(cores: usize, devices: usize) -> ([usize; 3], [Range<usize>; 3]) {
    match cores {
        0 | 1 => ([0, 0, 0], [0..1, 0..1, 0..1]),
        2 => ([0, 0, 0], [0..2, 1..2, 0..0]),
        3 => ([0, 0, 1], [0..1, 2..3, 1..2]),
        4 => ([1, 0, 2], [1..2, 3..4, 2..3]),
        5 => ([1, 0, 1], [4..5, 3..4, 2..3]),
        6..22 => {
            let distrib = if cores < 12 { 4 } else { 5 };
            let poller = distrib + (cores - distrib) / 2;
            ([1, 2, 2], [3..distrib, distrib..poller, poller..cores])
        }
        _ => {
            let lvol = if cores < 32 { 2 } else { 3 };
            let distrib = lvol + 1;
            let alceml = distrib
                + match (cores - distrib) / 2 {
                    half @ ..12 => half,
                    12..17 => 12,
                    _ => 24,
                };
            let poller = alceml.saturating_add(devices).min(cores - 1);
            (
                [1, 2, lvol],
                [alceml..poller, distrib..alceml, poller..cores],
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_uses_only_the_reactors_that_there_are() {
        for cores in 1..=MAX_CORES {
            for devices in [0, 3, usize::MAX] {
                assert!(Roles::assign(cores, devices).fits(cores), "{cores}");
            }
        }
    }

    #[test]
    fn reactors_are_read_strictly_and_give_their_mask() {
        let read = |text: &str| Lcores::try_from(text.to_owned());
        assert_eq!(read("0@1,1@2,2@4,3@5,4@6,5@7").unwrap().mask(), "0xf6");
        assert_eq!(read("0@64").unwrap().mask(), "0x10000000000000000");
        for text in ["", "1@1", "0@1,1@1", "0@1 --json x", "0@99999"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
