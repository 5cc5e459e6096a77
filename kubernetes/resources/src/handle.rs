//! What CSI knows a volume or a snapshot by.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

/// `cluster:pool:id`. Snapshots once lacked the pool, and a restored volume has its name there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handle {
    pub cluster: Uuid,
    pub pool: Option<String>,
    pub id: Uuid,
}

#[derive(Debug, PartialEq, Eq)]
pub struct InvalidHandle;

impl FromStr for Handle {
    type Err = InvalidHandle;

    fn from_str(text: &str) -> Result<Self, InvalidHandle> {
        let (cluster, pool, id) = match text.trim().split(':').collect::<Vec<_>>()[..] {
            [cluster, pool, id] => (cluster, Some(pool), id),
            [cluster, id] => (cluster, None, id),
            _ => return Err(InvalidHandle),
        };
        Ok(Self {
            cluster: cluster.parse().map_err(|_| InvalidHandle)?,
            pool: pool.map(str::to_owned),
            id: id.parse().map_err(|_| InvalidHandle)?,
        })
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pool {
            Some(pool) => write!(f, "{}:{pool}:{}", self.cluster, self.id),
            None => write!(f, "{}:{}", self.cluster, self.id),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_and_written_back() {
        let (cluster, id) = (Uuid::nil(), Uuid::max());
        for pool in [format!("{cluster}:"), "gold:".to_owned(), String::new()] {
            let text = format!("{cluster}:{pool}{id}");
            let handle: Handle = text.parse().unwrap();
            assert_eq!((handle.cluster, handle.id), (cluster, id));
            assert_eq!(handle.to_string(), text);
        }
        for text in ["", "a:b:c", &id.to_string(), &format!("{id}:a:b:{id}")] {
            assert_eq!(text.parse::<Handle>(), Err(InvalidHandle), "{text}");
        }
    }
}
