package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/bevrt/bevrt/internal/parallel"
	"github.com/bevrt/bevrt/tensor"
)

const alignment = 256

func roundUp(n, to int) int { return Ceil(n, to) * to }

// scratch hands out a node's temporary memory. Blocks never move, since recordings hold their addresses.
type scratch struct {
	device *Device
	blocks []scratchBlock
	spare  int // the bytes of blocks that were added only to keep branches apart
}

type scratchBlock struct {
	start      Pointer
	size, used int
	user       *task // the last to take from it in this recording
}

// mostSpare limits scratch.spare. Beyond it, branches share blocks and so take turns.
const mostSpare = 256 << 20

// take prefers a block whose last user t has to wait for anyway.
func (s *scratch) take(t *task, size int) (Pointer, error) {
	size = roundUp(size, alignment)
	room := max(size+size/2, 2<<20) // for a capacity that grows
	fits := func(b scratchBlock) bool { return b.used+size <= b.size || b.user != t && size <= b.size }
	at := slices.IndexFunc(s.blocks, func(b scratchBlock) bool { return fits(b) && (b.user == nil || b.user == t || t.descends(b.user)) })
	rival := slices.IndexFunc(s.blocks, fits)
	if at < 0 && s.spare+room > mostSpare {
		at = rival
	}
	if at < 0 {
		start, err := s.device.driver.Alloc(room)
		if err != nil {
			return 0, err
		}
		if at, s.blocks = len(s.blocks), append(s.blocks, scratchBlock{start: start, size: room}); rival >= 0 {
			s.spare += room
		}
	}
	b := &s.blocks[at]
	if b.user != t {
		b.user, b.used = t, 0
	}
	b.used += size
	return b.start + Pointer(b.used-size), nil
}

// release ends a recording, which no later one overlaps.
func (s *scratch) release() {
	for i := range s.blocks {
		s.blocks[i].user = nil
	}
}

func (s *scratch) free() (err error) {
	for _, b := range s.blocks {
		err = errors.Join(err, s.device.driver.Free(b.start))
	}
	s.blocks = nil
	return err
}

// staging carries host data through pinned memory.
type staging struct {
	device    *Device
	blocks    [][]byte // only the last is being filled
	used      int
	downloads [][2][]byte // target and pinned source
	mover     mover
	busy      bool // the lane may have work
}

const (
	// stagingPiece is how much is staged at a time, so that the GPU fetches one piece while the host copies the next.
	stagingPiece = 4 << 20
	// One core copies at a fraction of the bus's speed, so up to movers of them take a moverShare each.
	movers, moverShare = 8, 256 << 10
)

// mover copies host memory on several cores.
type mover struct {
	loop     parallel.Loop
	dst, src []byte
}

func (m *mover) Do(_, share int) {
	copy(m.dst[share*moverShare:], m.src[share*moverShare:min((share+1)*moverShare, len(m.src))])
}

func (s *staging) move(dst, src []byte) error {
	s.mover.dst, s.mover.src = dst, src
	defer func() { s.mover.dst, s.mover.src = nil, nil }()
	return s.device.movers.Run(&s.mover.loop, Ceil(len(src), moverShare), &s.mover)
}

func (s *staging) copy(lane Lane, dst, src tensor.Storage) error {
	for _, side := range [...]tensor.Storage{dst, src} {
		if side.Device() != "" && side.Device() != s.device.name {
			return fmt.Errorf("the tensor is on %s, want %s or the host", side.Device(), s.device.name)
		}
	}
	host := dst.Bytes()
	if src.Device() == "" {
		host = src.Bytes()
	}
	if src.Size() == 0 {
		return nil
	}
	if s.busy = true; host == nil || s.device.pinned.holds(host) {
		return lane.Copy(dst, src)
	}
	stage, err := s.take(len(host))
	if err != nil {
		return err
	}
	if dst.Device() == "" {
		s.downloads = append(s.downloads, [2][]byte{host, stage})
		return lane.Copy(tensor.HostStorage(stage), src)
	}
	s.device.movers.Begin()
	defer s.device.movers.End()
	for at := 0; at < len(host) && err == nil; at += stagingPiece {
		size := min(stagingPiece, len(host)-at)
		if err = s.move(stage[at:], host[at:at+size]); err == nil {
			err = lane.Copy(dst.Slice(at, size), tensor.HostStorage(stage[at:at+size]))
		}
	}
	return err
}

func (s *staging) take(size int) ([]byte, error) {
	if len(s.blocks) == 0 || s.used+size > len(s.blocks[len(s.blocks)-1]) {
		room := s.used + size
		block, err := s.device.driver.AllocPinned(max(room+room/2, 64<<10))
		if err != nil {
			return nil, err
		}
		s.blocks = append(s.blocks, block)
	}
	start := s.used
	s.used += roundUp(size, alignment)
	return s.blocks[len(s.blocks)-1][start : start+size], nil
}

// sync waits for the lane, delivers the downloads and keeps only the largest block.
func (s *staging) sync(lane Lane) error {
	if !s.busy {
		return nil
	}
	err := lane.Sync()
	for _, d := range s.downloads {
		err = cmp.Or(err, s.move(d[0], d[1]))
	}
	clear(s.downloads)
	s.downloads, s.used, s.busy = s.downloads[:0], 0, false
	for len(s.blocks) > 1 && err == nil {
		err, s.blocks = s.device.driver.FreePinned(s.blocks[0]), s.blocks[1:]
	}
	return err
}

func (s *staging) free() (err error) {
	for _, block := range s.blocks {
		err = errors.Join(err, s.device.driver.FreePinned(block))
	}
	s.blocks = nil
	return err
}

// pinnedSet is the pinned memory that users hold, which needs no staging.
type pinnedSet struct {
	sync.RWMutex
	blocks [][]byte
}

func (p *pinnedSet) holds(data []byte) bool {
	p.RLock()
	defer p.RUnlock()
	return slices.ContainsFunc(p.blocks, func(block []byte) bool { return tensor.HostStorage(block).Overlaps(tensor.HostStorage(data)) })
}
