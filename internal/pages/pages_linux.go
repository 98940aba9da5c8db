package pages

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/bevrt/bevrt/tensor"
)

// preferHugePages spares large tensors most of their page faults and TLB misses.
func preferHugePages(block []byte) {
	if len(block) < hugePage {
		return
	}
	skip := -tensor.HostStorage(block).Address() % uint64(os.Getpagesize())
	_ = unix.Madvise(block[skip:], unix.MADV_HUGEPAGE) // only a hint
}
