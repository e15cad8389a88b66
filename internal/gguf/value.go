package gguf

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
)

var le = binary.LittleEndian

// Kind is the type of a metadata value, or of each element if it is an array.
type Kind uint32

// The kinds, as the format numbers them.
const (
	Uint8 Kind = iota
	Int8
	Uint16
	Int16
	Uint32
	Int32
	Float32
	Bool
	String
	array
	Uint64
	Int64
	Float64
)

var kinds = [...]struct {
	goKind reflect.Kind
	width  int
}{
	Uint8: {reflect.Uint8, 1}, Uint16: {reflect.Uint16, 2}, Uint32: {reflect.Uint32, 4}, Uint64: {reflect.Uint64, 8},
	Int8: {reflect.Int8, 1}, Int16: {reflect.Int16, 2}, Int32: {reflect.Int32, 4}, Int64: {reflect.Int64, 8},
	Float32: {reflect.Float32, 4}, Float64: {reflect.Float64, 8}, Bool: {reflect.Bool, 1}, String: {reflect.String, 0},
}

func (k Kind) valid() bool { return k <= Float64 && k != array }

func (k Kind) String() string {
	if !k.valid() {
		return fmt.Sprintf("kind %d", uint32(k))
	}
	return kinds[k].goKind.String()
}

// Value is a metadata value: one element, or an array of them. The zero Value has no elements.
// Elements lie end to end in one string, so a vocabulary is two allocations and nothing to the collector.
type Value struct {
	Kind  Kind
	Array bool
	data  string
	ends  []uint32 // for String, where each element ends in data
}

// ValueOf converts a sized number, a bool, a string, a slice of one of these, or a Value.
// A plain int becomes a uint32, which is what llama.cpp expects of every count.
func ValueOf(x any) (Value, error) {
	switch x := x.(type) {
	case Value:
		return x, nil
	case int:
		if x < 0 || int64(x) > math.MaxUint32 {
			return Value{}, fmt.Errorf("%d does not fit a uint32", x)
		}
		return ValueOf(uint32(x))
	case string:
		return Value{Kind: String, data: x, ends: []uint32{uint32(len(x))}}, nil
	case []string:
		var data []byte
		ends := make([]uint32, len(x))
		for i, text := range x {
			data = append(data, text...)
			ends[i] = uint32(len(data))
		}
		return Value{Kind: String, Array: true, data: string(data), ends: ends}, nil
	case nil:
	default:
		element := reflect.TypeOf(x)
		isArray := element.Kind() == reflect.Slice
		if isArray {
			element = element.Elem()
		}
		for kind, info := range kinds {
			if info.goKind == element.Kind() {
				data, err := binary.Append(nil, le, x)
				return Value{Kind: Kind(kind), Array: isArray, data: string(data)}, err
			}
		}
	}
	return Value{}, fmt.Errorf("GGUF has no type for %T", x)
}

// Len is the number of elements; a scalar has one.
func (v Value) Len() int {
	if v.Kind == String {
		return len(v.ends)
	}
	return len(v.data) / kinds[v.Kind].width
}

// TypeName spells the type as Go would, such as "[]int32".
func (v Value) TypeName() string {
	if v.Array {
		return "[]" + v.Kind.String()
	}
	return v.Kind.String()
}

// Uint returns element i if it is a bool or an integer that is not negative.
func (v Value) Uint(i int) (uint64, bool) {
	if i >= v.Len() {
		return 0, false
	}
	switch v.Kind {
	case Uint8, Uint16, Uint32, Uint64:
		return v.bits(i), true
	case Bool:
		return min(v.bits(i), 1), true
	case Int8, Int16, Int32, Int64:
		if bits := v.bits(i); bits>>(8*kinds[v.Kind].width-1) == 0 {
			return bits, true
		}
	}
	return 0, false
}

// Float returns element i if it is a floating-point number.
func (v Value) Float(i int) (float64, bool) {
	switch {
	case i >= v.Len():
	case v.Kind == Float32:
		return float64(math.Float32frombits(uint32(v.bits(i)))), true
	case v.Kind == Float64:
		return math.Float64frombits(v.bits(i)), true
	}
	return 0, false
}

// Text returns element i if it is a string.
func (v Value) Text(i int) (string, bool) {
	if i >= len(v.ends) {
		return "", false
	}
	start := uint32(0)
	if i > 0 {
		start = v.ends[i-1]
	}
	return v.data[start:v.ends[i]], true
}

func (v Value) bits(i int) uint64 {
	var bytes [8]byte
	width := kinds[v.Kind].width
	copy(bytes[:], v.data[i*width:][:width])
	return le.Uint64(bytes[:])
}
