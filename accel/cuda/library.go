package cuda

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

// library is a shared library whose functions take integers and pointers, and return a status that is 0 for success.
type library struct {
	file     string
	handle   uintptr
	describe func(status uintptr) string

	mu        sync.RWMutex
	functions map[string]uintptr
}

// load opens the first of files that the dynamic loader finds.
func load(remedy string, files ...string) (*library, error) {
	var first error
	for _, file := range files {
		handle, err := dlopen(file)
		if err == nil {
			return &library{file: file, handle: handle, functions: map[string]uintptr{}}, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, fmt.Errorf("cannot load %s (%w): %s, or add its folder to LD_LIBRARY_PATH", strings.Join(files, " or "), first, remedy)
}

func (l *library) function(name string) (uintptr, error) {
	l.mu.RLock()
	address := l.functions[name]
	l.mu.RUnlock()
	if address != 0 {
		return address, nil
	}
	address, err := dlsym(l.handle, name)
	if err != nil {
		return 0, fmt.Errorf("%s is too old, since it lacks %s: upgrade it", l.file, name)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.functions[name] = address
	return address, nil
}

// statusError is a failed call.
type statusError struct {
	library, function, text string
	status                  int32
}

func (e *statusError) Error() string {
	return fmt.Sprintf("%s: %s failed with %s (%d)", e.library, e.function, e.text, e.status)
}

// callWords calls a function whose arguments hold no Go pointers. It allocates nothing.
func (l *library) callWords(name string, words []uintptr) error {
	address, err := l.function(name)
	if err != nil {
		return err
	}
	if status := int32(invoke(address, words)); status != 0 {
		return &statusError{l.file, name, l.describe(uintptr(status)), status}
	}
	return nil
}

// call passes integers as they are, pointers and slices as addresses, and strings as C strings.
func (l *library) call(name string, args ...any) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	words := make([]uintptr, len(args))
	for i, arg := range args {
		words[i] = word(&pins, arg)
	}
	return l.callWords(name, words)
}

func word(pins *runtime.Pinner, arg any) uintptr {
	switch v := reflect.ValueOf(arg); {
	case arg == nil:
		return 0
	case v.CanInt():
		return uintptr(v.Int())
	case v.CanUint():
		return uintptr(v.Uint())
	case v.Kind() == reflect.String:
		return word(pins, append([]byte(v.String()), 0))
	default:
		pins.Pin(v.UnsafePointer())
		return v.Pointer()
	}
}

// value calls a function that returns something other than a status. A missing one gives 0.
func (l *library) value(name string, words ...uintptr) uintptr {
	address, err := l.function(name)
	if err != nil {
		return 0
	}
	return invoke(address, words)
}

// describeWith makes the library's statuses readable through its function that returns their names.
func (l *library) describeWith(name string) {
	l.describe = func(status uintptr) string { return goString(l.value(name, status)) }
}

// foreign returns count values at an address outside Go's memory.
func foreign[T any](address uintptr, count int) []T {
	return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), count)
}

func goString(address uintptr) string {
	length := 0
	for address != 0 && foreign[byte](address+uintptr(length), 1)[0] != 0 {
		length++
	}
	return string(foreign[byte](address, length))
}

// calls makes calls until one fails.
type calls struct {
	*library
	err error
}

func (c *calls) do(name string, args ...any) {
	if c.err == nil {
		c.err = c.call(name, args...)
	}
}
