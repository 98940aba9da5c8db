package tensor

import "unsafe"

// Storage is a stretch of host or device memory. It does not own device memory.
type Storage struct {
	host    []byte
	device  string
	address uint64
	size    int
}

// HostStorage wraps bytes in ordinary memory.
func HostStorage(data []byte) Storage { return Storage{host: data, size: len(data)} }

// DeviceStorage wraps size bytes at an address on the named device, such as "cuda:0".
func DeviceStorage(device string, address uint64, size int) Storage {
	return Storage{device: device, address: address, size: size}
}

// Bytes returns host memory, or nil for device memory.
func (s Storage) Bytes() []byte { return s.host }

// Device names the device that holds the memory. It is empty for host memory.
func (s Storage) Device() string { return s.device }

// Size is the number of bytes.
func (s Storage) Size() int { return s.size }

// Address is where the memory starts, in its device's address space.
func (s Storage) Address() uint64 {
	if s.device == "" {
		return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(s.host))))
	}
	return s.address
}

// Slice returns size bytes of s, from offset.
func (s Storage) Slice(offset, size int) Storage {
	if s.device == "" {
		return HostStorage(s.host[offset : offset+size : offset+size])
	}
	return DeviceStorage(s.device, s.address+uint64(offset), size)
}

// Overlaps reports whether the two share a byte.
func (s Storage) Overlaps(other Storage) bool {
	return s.device == other.device && s.size > 0 && other.size > 0 &&
		s.Address() < other.Address()+uint64(other.size) && other.Address() < s.Address()+uint64(s.size)
}

// Cast reinterprets a slice as elements of another type, without copying.
func Cast[To, From any](data []From) []To {
	size := len(data) * int(unsafe.Sizeof(*new(From))) / int(unsafe.Sizeof(*new(To)))
	if size == 0 {
		return []To{}
	}
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(data))), size)
}

// Alignment is the boundary on which [Aligned] memory starts: one cache line.
const Alignment = 64

// Aligned returns n zero values, free of pointers, that start on a cache line.
func Aligned[T any](n int) []T {
	size := n * int(unsafe.Sizeof(*new(T)))
	if size <= 8 { // scalars abound in graphs, and cannot straddle a line
		return Cast[T](make([]uint64, 1))[:n:n]
	}
	raw := make([]byte, size+Alignment-1)
	skip := int(-HostStorage(raw).Address() % Alignment)
	return Cast[T](raw[skip : skip+size])
}
