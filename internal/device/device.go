// Package device describes what computes, and divides an expert pool to suit it. It knows nothing of ggml.
package device

import (
	"fmt"

	"sluice/internal/bytesize"
)

// Kind is a sort of device.
type Kind int

// The sorts. ggml counts Apple's GPUs as GPU, although they share the machine's memory.
const (
	CPU Kind = iota
	GPU
	Integrated
)

// Info is what a device says of itself.
type Info struct {
	Name, Description, Backend string
	Kind                       Kind
	// Free and Total are its memory, and MaxBuffer its largest allocation.
	Free, Total, MaxBuffer int64
}

func (i Info) String() string {
	if i.Kind == CPU {
		return fmt.Sprintf("%s (%s)", i.Name, i.Description)
	}
	return fmt.Sprintf("%s (%s, %s free)", i.Name, i.Description, bytesize.Format(i.Free))
}

// Rules says how a device may be used.
type Rules struct {
	// Budget is the most that may be put on it, and Driver what its driver takes of the machine's memory.
	Budget, Driver int64
	// SharesRAM says that its memory is the machine's, and so counts towards the ceiling.
	SharesRAM bool
	// Mapped says that it computes from memory that reads land in, with any stride between slots.
	// Otherwise experts are copied to it, into packed tensors.
	Mapped bool
	// SkipsStops says that a stop changes no bit, so a layer that has all its experts can do without one.
	SkipsStops bool
	// MaxSlots and MaxBankBytes bound a bank.
	MaxSlots     int
	MaxBankBytes int64
}
