package ops

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/bevrt/bevrt/graph"
)

// Decode fills the struct that op points to from a node's attributes. A field takes
// part if it has a tag:
//
//	Radius float32 `attr:"radius,required"`
//	Mode   string  `attr:"mode,oneof=nearest|linear"`
//	Opset  int     `attr:",opset"` // not an attribute: the version of the node's domain
//
// A field is a bool, an integer, a float32, a string, a slice of or pointer to one of
// those, a *tensor.Tensor or a *graph.Graph. It keeps its value if the attribute is
// absent. Embedded structs are searched too. An attribute that has no field and is not
// among ignored is an error.
func Decode(op any, attrs graph.Attributes, ignored ...string) error {
	return decode(reflect.ValueOf(op).Elem(), attrs, 0, ignored)
}

// Encode is the reverse of [Decode]. It leaves out the fields that equal the
// prototype's, unless they are required.
func Encode(op, prototype any) graph.Attributes {
	attrs := graph.Attributes{}
	value, defaults := reflect.ValueOf(op), reflect.ValueOf(prototype)
	for _, f := range fields(value.Type()) {
		field := value.FieldByIndex(f.index)
		if !f.opset && (f.required || !reflect.DeepEqual(field.Interface(), defaults.FieldByIndex(f.index).Interface())) {
			if encoded := encode(field); encoded != nil {
				attrs[f.name] = encoded
			}
		}
	}
	return attrs
}

type field struct {
	index           []int
	name, choices   string
	required, opset bool
}

// fieldCache holds the result of fields by type: a model has thousands of nodes of few kinds.
var fieldCache sync.Map

func fields(kind reflect.Type) []field {
	if cached, ok := fieldCache.Load(kind); ok {
		return cached.([]field)
	}
	var list []field
	for _, member := range reflect.VisibleFields(kind) {
		tag, ok := member.Tag.Lookup("attr")
		if !ok {
			continue
		}
		options := strings.Split(tag, ",")
		f := field{index: member.Index, name: options[0]}
		for _, option := range options[1:] {
			f.required = f.required || option == "required"
			f.opset = f.opset || option == "opset"
			if choices, ok := strings.CutPrefix(option, "oneof="); ok {
				f.choices = choices
			}
		}
		list = append(list, f)
	}
	fieldCache.Store(kind, list)
	return list
}

func decode(op reflect.Value, attrs graph.Attributes, opset int, ignored []string) error {
	var known []string
	for _, f := range fields(op.Type()) {
		target := op.FieldByIndex(f.index)
		if !target.CanSet() {
			return fmt.Errorf("the field for attribute %q must be exported", f.name)
		}
		if f.opset {
			target.SetInt(int64(opset))
			continue
		}
		known = append(known, f.name)
		value, given := attrs[f.name]
		if !given {
			if f.required {
				return fmt.Errorf("attribute %q is required", f.name)
			}
			continue
		}
		if err := assign(target, reflect.ValueOf(value)); err != nil {
			return fmt.Errorf("attribute %q is %s, %w", f.name, describe(value), err)
		}
		if f.choices != "" && !slices.Contains(strings.Split(f.choices, "|"), fmt.Sprint(value)) {
			return fmt.Errorf("attribute %q is %s, want %s", f.name, describe(value), strings.ReplaceAll(f.choices, "|", " or "))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(attrs)) {
		if !slices.Contains(known, name) && !slices.Contains(ignored, name) {
			return fmt.Errorf("unknown attribute %q; the operator has %q", name, known)
		}
	}
	return nil
}

func describe(value any) string {
	switch value.(type) {
	case *graph.Graph:
		return "a graph"
	case string:
		return fmt.Sprintf("%.80q", value)
	}
	return fmt.Sprintf("%.80s", fmt.Sprint(value))
}

func assign(target, value reflect.Value) error {
	switch {
	case !value.IsValid():
		return errors.New("which is no value")
	case value.Type() == target.Type():
		target.Set(value)
	case target.Kind() == reflect.Pointer && target.Type().Elem().Kind() != reflect.Struct:
		target.Set(reflect.New(target.Type().Elem()))
		return assign(target.Elem(), value)
	case target.Kind() == reflect.Slice && value.Kind() == reflect.Slice:
		target.Set(reflect.MakeSlice(target.Type(), value.Len(), value.Len()))
		for i := range value.Len() {
			if err := assign(target.Index(i), value.Index(i)); err != nil {
				return fmt.Errorf("%w in each place", err)
			}
		}
	case value.CanInt() && target.Kind() == reflect.Bool:
		if value.Int() != 0 && value.Int() != 1 {
			return errors.New("want 0 or 1")
		}
		target.SetBool(value.Int() == 1)
	case value.CanInt() && (target.CanInt() || target.CanUint() || target.CanFloat()):
		target.Set(value.Convert(target.Type()))
		if !target.CanFloat() && target.Convert(value.Type()).Int() != value.Int() {
			return errors.New("which is out of range")
		}
	case value.Kind() == target.Kind() && value.CanConvert(target.Type()):
		target.Set(value.Convert(target.Type()))
	default:
		return fmt.Errorf("want %s", wanted(target.Type()))
	}
	return nil
}

func wanted(kind reflect.Type) string {
	switch kind.Kind() {
	case reflect.Slice:
		return "a list"
	case reflect.String:
		return "a string"
	case reflect.Float32, reflect.Float64:
		return "a float"
	case reflect.Pointer:
		return "a " + strings.ToLower(kind.Elem().Name())
	}
	return "an integer"
}

func encode(field reflect.Value) any {
	switch {
	case field.Kind() == reflect.Bool:
		if field.Bool() {
			return int64(1)
		}
		return int64(0)
	case field.CanInt() || field.CanUint():
		return field.Convert(reflect.TypeFor[int64]()).Int()
	case field.CanFloat():
		return float32(field.Float())
	case field.Kind() == reflect.String:
		return field.String()
	case field.IsNil():
		return nil
	case field.Kind() == reflect.Slice:
		element := reflect.TypeOf(encode(reflect.Zero(field.Type().Elem())))
		list := reflect.MakeSlice(reflect.SliceOf(element), field.Len(), field.Len())
		for i := range field.Len() {
			list.Index(i).Set(reflect.ValueOf(encode(field.Index(i))))
		}
		return list.Interface()
	case field.Elem().Kind() != reflect.Struct:
		return encode(field.Elem())
	}
	return field.Interface()
}
