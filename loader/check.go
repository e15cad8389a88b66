package loader

import "fmt"

func (m *Model) check() error {
	if m.Arch == "" {
		return damaged(m.Paths[0], fmt.Errorf("general.architecture is missing"))
	}
	return nil
}
