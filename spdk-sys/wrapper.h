#include <isa-l_crypto/aes_keyexp.h>
#include <isa-l_crypto/aes_xts.h>
#include <spdk/accel.h>
#include <spdk/bdev_module.h>
#include <spdk/blob.h>
#include <spdk/env.h>
#include <spdk/env_dpdk.h>
#include <spdk/event.h>
#include <spdk/keyring_module.h>
#include <spdk/nvme.h>
#include <spdk/nvmf.h>
#include <spdk/nvmf_transport.h>
#include <spdk/thread.h>
#include <spdk/version.h>

#if SPDK_VERSION_MAJOR != 26 || SPDK_VERSION_MINOR != 1
#error "Davit needs SPDK 26.01; run scripts/setup"
#endif

#if !defined(DAVIT_BLOB_CLEARS_NEW_CLUSTERS) || !defined(DAVIT_BLOB_SHOWS_CLUSTER_MAP) || \
	!defined(DAVIT_BLOB_RECOVERS_SNAPSHOTS)
#error "this SPDK lacks Davit's patches, without which volumes would leak data; run scripts/setup"
#endif
