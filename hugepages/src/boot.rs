//! Reserving again at the next boot, before any of Davit's programs can run.

use std::path::Path;

use crate::error::{Error, at};
use crate::ledger::Ledger;
use crate::pool;

/// A shell script that adds the ledger's pages to the pools, and leaves the ledger at `path` as
/// this boot's, so that they can be released. `None` if no page was added.
pub(crate) fn script(root: &Path, ledger: &Ledger, path: &Path) -> Result<Option<String>, Error> {
    let accounts = ledger.accounts.iter().filter(|account| account.added > 0);
    let additions: String = accounts
        .map(|account| {
            let file = quoted(&pool::folder(root, account.pool).join("nr_hugepages"));
            format!("add {} {file}\n", account.added)
        })
        .collect();
    let json = serde_json::to_string(ledger).map_err(|error| at(path)(error.into()))?;
    let script = format!(
        "ledger={path}\n\
         read -r boot <{boot_id}\n\
         [ ! -f \"$ledger\" ] || [ \"$(head -n 1 \"$ledger\")\" != \"$boot\" ] || exit 0\n\
         add() {{ read -r pages <\"$2\" && echo $((pages + $1)) >\"$2\"; }}\n\
         {additions}\
         umask 077\n\
         mkdir -p \"${{ledger%/*}}\"\n\
         printf '%s\\n' \"$boot\" {json} >\"$ledger\"\n",
        path = quoted(path),
        boot_id = quoted(&root.join("proc/sys/kernel/random/boot_id")),
        json = quoted(Path::new(&json)),
    );
    Ok((!additions.is_empty()).then_some(script))
}

fn quoted(text: &Path) -> String {
    format!("'{}'", text.to_string_lossy().replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use crate::{Claim, PageSize, PoolId, Reservations};

    #[test]
    fn pages_return_once_at_the_next_boot_and_can_still_be_released() {
        let root = tempfile::Builder::new().prefix("it's").tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let pool = "sys/kernel/mm/hugepages/hugepages-2048kB";
        let boot = |id: &str, pages: &str| {
            write("proc/sys/kernel/random/boot_id", id);
            write(&format!("{pool}/nr_hugepages"), pages);
        };
        let pages = || fs::read_to_string(root.path().join(pool).join("nr_hugepages")).unwrap();
        for count in ["free", "surplus", "resv"] {
            write(&format!("{pool}/{count}_hugepages"), "0\n");
        }
        boot("first\n", "0\n");
        let reservations = Reservations::new(root.path(), root.path().join("run/davit"));
        assert_eq!(reservations.boot_script().unwrap(), None);
        let pool = PoolId {
            numa_node: 0,
            page_size: PageSize::TwoMib,
        };
        let claims = [Claim { pool, pages: 100 }];
        reservations.reserve("a", &claims).unwrap();
        let script = reservations.boot_script().unwrap().unwrap();

        boot("second\n", "7\n");
        for _ in 0..2 {
            let status = Command::new("sh").args(["-c", &script]).status().unwrap();
            assert!(status.success());
            assert_eq!(pages(), "107\n");
        }
        assert_eq!(reservations.claims_by_owner().unwrap()["a"], claims);
        reservations.release("a").unwrap();
        assert_eq!(pages(), "7");
    }
}
