package machine

// ProcessTree adds up the usage of a process and its live descendants, since some servers
// compute in a child. Pages that several of them share count once for each.
func ProcessTree(pid int) (Usage, error) {
	total, err := Process(pid)
	if err != nil {
		return Usage{}, err
	}
	parent, err := parents()
	if err != nil {
		return Usage{}, err
	}
	for family := []int{pid}; len(family) > 0; family = family[1:] {
		for child, of := range parent {
			if of != family[0] {
				continue
			}
			delete(parent, child)
			family = append(family, child)
			// A child that has just ended adds nothing.
			usage, _ := Process(child)
			total.Resident += usage.Resident
			total.Peak += usage.Peak
			total.CPU += usage.CPU
			total.ReadBytes += usage.ReadBytes
		}
	}
	return total, nil
}
