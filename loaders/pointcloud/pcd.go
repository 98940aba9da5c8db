package pointcloud

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bevrt/bevrt/tensor"
)

// pcdHeader maps a keyword, in upper case, to the words after it.
type pcdHeader map[string][]string

var pcdKeywords = []string{"VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA"}

var pcdTypes = map[string]tensor.Type{
	"F2": tensor.Float16, "F4": tensor.Float32, "F8": tensor.Float64,
	"I1": tensor.Int8, "I2": tensor.Int16, "I4": tensor.Int32, "I8": tensor.Int64,
	"U1": tensor.Uint8, "U2": tensor.Uint16, "U4": tensor.Uint32, "U8": tensor.Uint64,
}

// pcdBody is what follows the header, and the cloud that the header promises.
type pcdBody struct {
	Cloud
	counts []int // of each field's values
	line   int   // the number of the header's last
}

// decodePCD reads the Point Cloud Library's format.
func decodePCD(data []byte) (Cloud, error) {
	header, body := pcdHeader{}, pcdBody{Cloud: Cloud{Data: bytes.TrimPrefix(data, []byte("\ufeff"))}}
	for header["DATA"] == nil {
		if len(body.Data) == 0 {
			return Cloud{}, errors.New("it is cut off, or not a PCD file: the header has no DATA line (lines must end in LF or CRLF)")
		}
		words := body.nextLine()
		if len(words) == 0 {
			continue
		}
		keyword := strings.ToUpper(words[0])
		if !slices.Contains(pcdKeywords, keyword) {
			return Cloud{}, fmt.Errorf("line %d starts with %.20q, which is not part of a PCD header", body.line, words[0])
		}
		if header[keyword] != nil {
			return Cloud{}, fmt.Errorf("line %d repeats %s", body.line, keyword)
		}
		header[keyword] = words[1:]
	}
	if err := errors.Join(body.readFields(header), body.readCount(header)); err != nil {
		return Cloud{}, err
	}
	if body.Width > MaxBytes/body.PointStep {
		return Cloud{}, fmt.Errorf("%d points of %d bytes are above the limit of %d MiB", body.Width, body.PointStep, MaxBytes>>20)
	}
	switch encoding := strings.ToLower(strings.Join(header["DATA"], " ")); encoding {
	case "ascii":
		return body.text()
	case "binary":
		return body.records()
	case "binary_compressed":
		return body.compressed()
	default:
		return Cloud{}, fmt.Errorf("DATA is %.20q, want ascii, binary or binary_compressed", encoding)
	}
}

// nextLine takes a line off the data, and returns its words up to any comment.
func (b *pcdBody) nextLine() []string {
	var line []byte
	line, b.Data, _ = bytes.Cut(b.Data, []byte("\n"))
	line, _, _ = bytes.Cut(line, []byte("#"))
	b.line++
	return strings.Fields(string(line))
}

func (b *pcdBody) readFields(h pcdHeader) error {
	names, sizes, kinds, counts := h["FIELDS"], h["SIZE"], h["TYPE"], h["COUNT"]
	if counts == nil {
		counts = slices.Repeat([]string{"1"}, len(names))
	}
	if len(names) == 0 || len(sizes) != len(names) || len(kinds) != len(names) || len(counts) != len(names) {
		return fmt.Errorf("the header lists %d FIELDS, but %d for SIZE, %d for TYPE and %d for COUNT", len(names), len(sizes), len(kinds), len(counts))
	}
	for i, name := range names {
		typ, known := pcdTypes[strings.ToUpper(kinds[i])+sizes[i]]
		count, err := strconv.ParseUint(counts[i], 10, 16)
		if !known || err != nil || count == 0 {
			return fmt.Errorf("field %.20q has TYPE %.20q, SIZE %.20q and COUNT %.20q, which describe no numbers", name, kinds[i], sizes[i], counts[i])
		}
		b.Fields, b.counts = append(b.Fields, Field{name, b.PointStep, typ}), append(b.counts, int(count))
		b.PointStep += typ.Size() * int(count)
	}
	return nil
}

// readCount takes the number of points from POINTS or from WIDTH and HEIGHT, which must agree.
func (b *pcdBody) readCount(h pcdHeader) error {
	numbers := map[string]int{"HEIGHT": 1}
	for _, keyword := range []string{"WIDTH", "HEIGHT", "POINTS"} {
		if h[keyword] == nil {
			continue
		}
		text := strings.Join(h[keyword], " ")
		n, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return fmt.Errorf("%s is %.20q, want a count", keyword, text)
		}
		numbers[keyword] = int(n)
	}
	b.Width = numbers["WIDTH"] * numbers["HEIGHT"]
	switch points, stated := numbers["POINTS"]; {
	case h["WIDTH"] == nil && !stated:
		return errors.New("the header has neither POINTS nor WIDTH")
	case h["WIDTH"] == nil:
		b.Width = points
	case stated && points != b.Width:
		return fmt.Errorf("POINTS is %d, but WIDTH and HEIGHT make %d", points, b.Width)
	}
	return nil
}

func (b *pcdBody) records() (Cloud, error) {
	if need := b.Width * b.PointStep; len(b.Data) < need {
		return Cloud{}, fmt.Errorf("it is cut off: %d points need %d bytes, but %d follow the header", b.Width, need, len(b.Data))
	}
	b.Data = b.Data[:b.Width*b.PointStep] // PCL pads its files to a whole page
	return b.Cloud, nil
}

// text keeps the first value of each field, as a float32.
func (b *pcdBody) text() (Cloud, error) {
	var values []float32
	names, columns, points := make([]string, len(b.Fields)), 0, 0
	for i, f := range b.Fields {
		names[i], columns = f.Name, columns+b.counts[i]
	}
	for len(b.Data) > 0 {
		words := b.nextLine()
		if len(words) == 0 {
			continue
		}
		if len(words) != columns {
			return Cloud{}, fmt.Errorf("line %d has %d values, want %d with spaces between them", b.line, len(words), columns)
		}
		for _, count := range b.counts {
			v, err := parseValue(words[0])
			if err != nil {
				return Cloud{}, fmt.Errorf("line %d has %.20q, want a number", b.line, words[0])
			}
			values, words = append(values, v), words[count:]
		}
		points++
	}
	if points < b.Width {
		return Cloud{}, fmt.Errorf("it is cut off: the header promises %d points, but %d follow", b.Width, points)
	} else if points > b.Width {
		return Cloud{}, fmt.Errorf("the header promises %d points, but %d follow", b.Width, points)
	}
	return Of(values, names...), nil
}

func parseValue(word string) (float32, error) {
	if strings.EqualFold(word, "-nan") { // as C's printf writes it
		word = word[1:]
	}
	v, err := strconv.ParseFloat(word, 32)
	if errors.Is(err, strconv.ErrRange) {
		err = nil
	}
	return float32(v), err
}

// compressed unpacks a body that holds all of one field, then all of the next.
func (b *pcdBody) compressed() (Cloud, error) {
	if b.Width == 0 {
		return b.records()
	}
	if len(b.Data) < 8 || len(b.Data)-8 < int(binary.LittleEndian.Uint32(b.Data)) {
		return Cloud{}, errors.New("it is cut off in its compressed data")
	}
	packed, size := b.Data[8:][:binary.LittleEndian.Uint32(b.Data)], int(binary.LittleEndian.Uint32(b.Data[4:]))
	if size != b.Width*b.PointStep {
		return Cloud{}, fmt.Errorf("its compressed data holds %d bytes, but %d points need %d", size, b.Width, b.Width*b.PointStep)
	}
	columns, ok := expandLZF(packed, size)
	if !ok {
		return Cloud{}, errors.New("its compressed data is damaged")
	}
	b.Data = make([]byte, size)
	for i, f := range b.Fields {
		width := f.Type.Size() * b.counts[i]
		for point := range b.Width {
			copy(b.Data[point*b.PointStep+f.Offset:], columns[f.Offset*b.Width+point*width:][:width])
		}
	}
	return b.Cloud, nil
}

// expandLZF decompresses size bytes. A control byte below 32 announces one more literal byte than
// its value. Any other holds the length of a repeat in its top three bits, and the high part of
// the distance back in the rest.
func expandLZF(packed []byte, size int) (out []byte, ok bool) {
	for len(packed) > 1 && len(out) < size {
		control := int(packed[0])
		length, rest := control>>5, packed[1:]
		if length == 0 {
			if len(rest) <= control {
				return nil, false
			}
			out, packed = append(out, rest[:control+1]...), rest[control+1:]
			continue
		}
		if length == 7 {
			length, rest = length+int(rest[0]), rest[1:]
		}
		if len(rest) == 0 {
			return nil, false
		}
		from := len(out) - (control&31<<8 | int(rest[0])) - 1
		if from < 0 {
			return nil, false
		}
		for i := range length + 2 { // byte by byte, since a repeat may overlap itself
			out = append(out, out[from+i])
		}
		packed = rest[1:]
	}
	return out, len(packed) == 0 && len(out) == size
}
