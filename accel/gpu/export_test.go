package gpu

import (
	"strings"
	"time"
)

// Favour forgets the device's timed choices, and lets candidates whose names start with a prefix win from now on.
// The count that it returns goes up whenever one of them is timed.
func (d *Device) Favour(prefix string) *int {
	timed := new(int)
	clear(d.routines.ways)
	d.routines.timing = func(lane Lane, c choice, on Operands) (time.Duration, error) {
		if !strings.HasPrefix(c.Name(), prefix) {
			return time.Second, nil
		}
		*timed++
		_, err := trial(lane, c, on)
		return time.Millisecond, err
	}
	return timed
}
