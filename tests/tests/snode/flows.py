"""The node-API calls of simplyblock's four flows, in its control plane's order."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

assert socket.gethostname() == "davit-vm", "this runs only in tests/vm/boot"
assert os.environ["WITHOUT_CLOUD_INFO"]
assert [name for _, name in socket.if_nameindex()] == ["lo"]

MOUNTED, UNLISTED, DRIVE = "0000:01:00.0", "0000:41:00.0", "0000:81:00.0"
PORT, MEMORY = 4421, 1 << 30
STATE = Path("/run/state")
OK = (True, None)
STARTED = time.monotonic()


def say(text):
    print(f"[{time.monotonic() - STARTED:.0f}s] {text}", flush=True)


def run(*command):
    return subprocess.check_output(command, text=True)


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def driver(address):
    return Path(f"/sys/bus/pci/devices/{address}/driver").resolve().name


def disk(number):
    return run("drive", "path", str(number)).strip()


def head(number):
    with open(disk(number), "rb") as file:
        return file.read(1 << 20)


def pages():
    pools = Path("/sys/devices/system/node").glob("node*/hugepages/*2048kB")
    return [int((pool / "nr_hugepages").read_text()) for pool in sorted(pools)]


def v1_plan(*flags):
    """What planning a node of Davit's own prints, whether or not it is refused."""
    command = ["/share/davit", "--json", "node", "add", "n1", "--dry-run", *flags]
    command += ["--max-subsystem-count", "4"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    print(done.stderr, end="")
    return done.stdout + done.stderr


def assert_refused(answer, words):
    assert answer[0] == [] and words in answer[1], answer


class Host:
    def __init__(self):
        from pydantic import SecretStr
        from simplyblock_core.rpc_client import RPCClient
        from simplyblock_core.snode_client import SNodeClient, SNodeClientException

        self.password = SecretStr("secret")
        self.api = SNodeClient("127.0.0.1:5000")
        self.rpc = RPCClient("127.0.0.1", PORT, "user", self.password, retry=10)
        self.stranger = RPCClient("127.0.0.1", PORT, "user", SecretStr("guess"))
        self.failure = SNodeClientException
        self.agent = None

    def start_agent(self, drives):
        if self.agent:
            self.agent.kill()
            self.agent.wait()
        spec = {"pcieAllowList": drives, "maxSubsystemCount": 4}
        spec["eraseSerials"] = ["DAVIT2"]
        config = {"snode": {"node": spec, "program": sys.argv[1]}}
        Path("/run/agent.json").write_text(json.dumps(config))
        command = ["/share/davit", "agent", f"--state-dir={STATE}"]
        command += ["--config=/run/agent.json", "--listen=127.0.0.1:5000"]
        self.agent = subprocess.Popen([*command, "--snode-allow=127.0.0.0/8"])
        wait_until(lambda: listens(5000))

    def info(self):
        info, error = self.api.info()
        assert error is None, error
        return info

    def node(self):
        (node,) = self.info()["nodes_config"]["nodes"]
        return node

    def assert_fails(self, call, address):
        try:
            answer = call(address)
        except self.failure as error:
            assert "409" in error.message, error.message
        else:
            raise AssertionError(answer)

    def start_spdk(self, **changes):
        spec = {
            "l_cores": self.node()["l-cores"],
            "spdk_mem": MEMORY,
            "spdk_image": "/bin/false",
            "server_ip": "127.0.0.1",
            "rpc_port": PORT,
            "rpc_username": "user",
            "rpc_password": self.password,
            "multi_threading_enabled": True,
            "timeout": 300,
            "ssd_pcie": [DRIVE],
            "cluster_mode": "docker",
            "cluster_id": "c1",
            "socket": 1,
        }
        return self.api.spdk_process_start(**(spec | changes))

    def set_spdk_up(self):
        """The part of simplyblock's set-up that stock SPDK knows."""
        node = self.node()
        wait_until(lambda: listens(PORT) or not self.is_alive())
        assert self.api.spdk_process_is_up(PORT, "c1") == OK
        assert self.rpc.get_version()["version"].startswith("SPDK")
        pools = node["small_pool_count"], node["large_pool_count"]
        assert self.rpc.iobuf_set_options(*pools, 0, 0) is True
        assert self.rpc.bdev_set_options(0, 0, 0, 0) is True
        assert self.rpc.framework_start_init() is True
        reactors = self.rpc.framework_get_reactors()["reactors"]
        assert len(reactors) == len(node["isolated"])
        assert self.info()["spdk_pcie_list"] == [DRIVE]

    def is_alive(self):
        _, error = self.api.spdk_process_is_up(PORT, "c1")
        return "no SPDK runs" not in (error or "")

    def attach(self):
        assert self.rpc.bdev_nvme_controller_attach("ssd", DRIVE) == ["ssdn1"]
        assert self.rpc.bdev_examine("ssdn1") is True
        assert self.rpc.bdev_wait_for_examine() is True
        return {bdev["name"]: bdev for bdev in self.rpc.get_bdevs(all_bdevs=True)}


def refusals(host):
    api = host.api
    run("mkfs.ext4", "-qO", "^has_journal", "-E", "nodiscard", disk(0), "16M")
    run("mount", "-o", "ro", disk(0), "/mnt")
    for number in 1, 2:
        run("mkswap", "-q", disk(number))
    before = head(0), head(1)
    for drives, address, words in [
        ([MOUNTED], MOUNTED, "mounted on /mnt"),
        ([DRIVE], UNLISTED, "lists no drive"),
    ]:
        host.start_agent(drives)
        host.assert_fails(api.bind_device_to_spdk, address)
        host.assert_fails(api.format_device_with_4k, address)
        assert_refused(api.delete_dev_gpt_partitions(address), words)
    assert_refused(host.start_spdk(ssd_pcie=[UNLISTED]), "lists no drive")
    assert_refused(host.start_spdk(l_cores="0@0"), "CPUs 0")
    assert (head(0), head(1)) == before
    assert (driver(MOUNTED), driver(UNLISTED), pages()) == ("nvme", "nvme", [0, 0])


def add(host):
    api, info, node = host.api, host.info(), host.node()
    assert info["cloud_instance"] == {}
    assert info["cpu_topology"] == {"0": [0, 1], "1": [2, 3]}
    sizes = {one["serial_number"]: one["size"] for one in info["nvme_devices"]}
    assert sizes == {"DAVIT0": 2 << 30, "DAVIT1": 4 << 30, "DAVIT2": 8 << 30}
    assert (node["socket"], node["l-cores"], node["ssd_pcis"]) == (1, "0@2", [DRIVE])
    assert api.set_hugepages() == OK
    assert pages() == [0, node["huge_page_memory"] >> 21]
    cores = {"cpu_mask": "0x8", "isolated": [3], "l_cores": "0@3"}
    assert api.persist_node_config(None, None, 1, [DRIVE], **cores) == OK
    assert api.persist_node_config(10, MEMORY, 1, [DRIVE]) == OK
    assert_refused(api.persist_node_config(10, MEMORY, 0, None), "no node")
    assert (host.node()["max_lvol"], host.node()["cpu_mask"]) == (10, "0x8")
    assert api.spdk_process_kill(PORT, "c1") == OK
    assert not host.is_alive()
    assert api.format_device_with_4k(DRIVE) == OK

    # The drive is blank and with the kernel, so only the share keeps it from others.
    assert "node /snode has" in v1_plan("--pcie", DRIVE)
    assert "node /snode has" in v1_plan("--device", disk(2))
    assert "has CPUs 3" in v1_plan(
        "--pcie", UNLISTED, "--erase", "DAVIT1", "--cpus", "3"
    )

    assert api.bind_device_to_spdk(DRIVE) == OK
    assert host.start_spdk() == OK
    assert (driver(DRIVE), pages()) == ("vfio-pci", [0, MEMORY >> 21])
    assert api.read_allowed_list() == ([3], None)
    assert api.recalculate_cores_distribution([3], 1)[0]["poller_cpu_cores"] == [0]
    assert (api.ifc_is_roce("lo"), api.ifc_is_tcp("lo")) == ((False, None), OK)
    host.set_spdk_up()
    assert host.attach()["ssdn1"]["block_size"] == 4096
    run("modprobe", "nbd")
    assert_refused(api.make_gpt_partitions("/dev/nbd1", 3, 1, 0), "does not serve")
    assert host.rpc.nbd_start_disk("ssdn1", "/dev/nbd1") == "/dev/nbd1"
    wait_until(Path("/sys/block/nbd1/pid").exists)
    assert api.make_gpt_partitions("/dev/nbd1", 3, 1, 0) == OK
    assert host.rpc.nbd_stop_disk("/dev/nbd1") is True


def running(host):
    api = host.api
    assert_refused(api.bind_device_to_nvme(DRIVE), "still uses")
    assert_refused(api.delete_dev_gpt_partitions(DRIVE), "still uses")
    assert host.stranger.get_version() is None
    assert host.rpc._request2("bdev_alceml_create")[1]["code"] == -32601
    assert api.ping_ip("127.0.0.1", "lo") == OK
    pid = api.spdk_thread_state(PORT)[0]["pid"]
    assert os.sched_getaffinity(pid) == {3}
    host.start_agent([DRIVE])
    assert api.spdk_proxy_restart(PORT) == OK
    assert host.rpc.get_version()
    assert api.spdk_thread_state(PORT)[0]["pid"] == pid
    assert "node /snode has" in v1_plan("--pcie", DRIVE)


def restart(host):
    api = host.api
    assert api.is_live() == OK
    assert host.node()["max_lvol"] == 10
    assert api.ifc_is_tcp("lo") == OK
    assert api.persist_node_config(20, None, 1, [DRIVE]) == OK
    assert api.set_hugepages() == OK
    assert api.spdk_process_kill(PORT, "c1") == OK
    assert host.start_spdk() == OK
    assert api.read_allowed_list() == ([3], None)
    host.set_spdk_up()
    mebibytes = {name: one["num_blocks"] >> 8 for name, one in host.attach().items()}
    assert mebibytes == {"ssdn1": 8192, "ssdn1p1": 244, "ssdn1p2": 7946}, mebibytes


def shut_down(host):
    assert host.api.spdk_process_kill(PORT, "c1") == OK
    assert host.api.bind_device_to_nvme(DRIVE) == OK
    assert driver(DRIVE) == "nvme" and not listens(PORT)
    assert b"EFI PART" in head(2)


def start_after_shutdown(host):
    assert host.start_spdk() == OK
    assert driver(DRIVE) == "vfio-pci"
    wait_until(lambda: listens(PORT))


def remove(host):
    assert host.api.is_live() == OK
    assert host.api.spdk_process_kill(PORT, "c1") == OK
    assert host.api.delete_dev_gpt_partitions(DRIVE) == OK
    assert not any(head(2))
    assert (driver(DRIVE), pages()) == ("nvme", [0, 0])
    assert json.loads(v1_plan("--pcie", DRIVE))["drives"][0]["serial"] == "DAVIT2"


def main():
    os.environ["DAVIT_SOCKET"] = "/run/agent.sock"
    host = Host()
    flows = refusals, add, running, restart, shut_down, start_after_shutdown, remove
    try:
        for flow in flows:
            say(flow.__name__)
            flow(host)
    except Exception:
        for log in STATE.glob("snode/*.log"):
            print(log.read_text()[-3000:])
        raise
    say("all flows passed")


main()
