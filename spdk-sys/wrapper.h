#include <isa-l_crypto/aes_keyexp.h>
#include <isa-l_crypto/aes_xts.h>
#include <spdk/accel.h>
#include <spdk/bdev_module.h>
#include <spdk/env.h>
#include <spdk/env_dpdk.h>
#include <spdk/event.h>
#include <spdk/keyring_module.h>
#include <spdk/nvme.h>
#include <spdk/nvmf.h>
#include <spdk/nvmf_transport.h>
#include <spdk/sock.h>
#include <spdk/thread.h>
#include <spdk/version.h>

#if SPDK_VERSION_MAJOR != 26 || SPDK_VERSION_MINOR != 1
#error "Davit needs SPDK 26.01; run scripts/setup"
#endif

#if !defined(DAVIT_NVMF_CHECKS_LENGTHS) || !defined(DAVIT_NVMF_CLOSES_BROKEN_QUEUES) || \
	!defined(DAVIT_NVMF_ADMITS_ANY_HOST_NAME) || !defined(DAVIT_NVMF_HAS_HOOKS) || \
	!defined(DAVIT_NVMF_DESCRIBES_DURABILITY)
#error "this SPDK lacks Davit's patches, without which volumes would leak data; run scripts/setup"
#endif
