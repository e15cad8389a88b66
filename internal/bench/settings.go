package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sluice/internal/bytesize"
	"sluice/internal/machine"
)

// Setting is one use of a flag that describes targets: target, start, ram, model, extra, key or pid.
type Setting struct{ Flag, Text string }

var named = regexp.MustCompile(`(?s)^(\w[\w .+-]*)=(.*)$`)

// split returns no name for a setting that applies to every target.
func (s Setting) split() (name, value string) {
	if match := named.FindStringSubmatch(s.Text); match != nil {
		return match[1], match[2]
	}
	return "", s.Text
}

// Targets reads the settings. Targets keep the order in which they were first named, and one
// with several amounts of RAM becomes several. A setting with a name overrides one without.
func Targets(settings []Setting) ([]Target, error) {
	names, err := targetNames(settings)
	if err != nil {
		return nil, err
	}
	var targets []Target
	for _, name := range names {
		var target Target
		target.Name = name
		ram := []int64{0}
		for _, scope := range []string{"", name} {
			for _, s := range settings {
				if owner, value := s.split(); owner == scope {
					if err := target.set(s.Flag, value, &ram); err != nil {
						return nil, fmt.Errorf("--%s for %s: %w", s.Flag, name, err)
					}
				}
			}
		}
		if target.URL == "" && !strings.Contains(strings.Join(target.Command, " "), "{port}") {
			return nil, fmt.Errorf("--start %s does not use {port}, so give its address with --target %[1]s=URL", name)
		}
		for _, target.RAM = range ram {
			targets = append(targets, target)
		}
	}
	return targets, nil
}

func targetNames(settings []Setting) ([]string, error) {
	var names []string
	seen := map[Setting]bool{}
	for _, s := range settings {
		name, value := s.split()
		switch key := (Setting{s.Flag, name}); {
		case value == "" || name == "" && !slices.Contains([]string{"ram", "model", "extra"}, s.Flag):
			return nil, fmt.Errorf("write --%s as NAME=VALUE, as in --target local=http://127.0.0.1:8080", s.Flag)
		case seen[key]:
			return nil, fmt.Errorf("--%s is given twice for the same target", s.Flag)
		default:
			seen[key] = true
		}
		if (s.Flag == "target" || s.Flag == "start") && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, errors.New("name a server with --target NAME=URL or --start NAME=COMMAND")
	}
	for _, s := range settings {
		if name, _ := s.split(); name != "" && !slices.Contains(names, name) {
			return nil, fmt.Errorf("--%s names %q, but the targets are %s", s.Flag, name, strings.Join(names, ", "))
		}
	}
	return names, nil
}

func (t *Target) set(flag, value string, ram *[]int64) (err error) {
	switch flag {
	case "target":
		t.URL = value
	case "start":
		t.Command = []string{"sh", "-c", value}
	case "ram":
		*ram, err = Sizes(strings.Split(value, ","))
	case "model":
		t.Model = value
	case "key":
		t.Key = value
	case "extra":
		if json.Unmarshal([]byte(value), &t.Extra) != nil {
			err = fmt.Errorf("%q is not a JSON object", value)
		}
	case "pid":
		if t.PID, err = strconv.Atoi(value); err == nil {
			_, err = machine.Process(t.PID)
		}
	}
	return err
}

// Sizes reads amounts of memory, such as 8GiB or 50% of the machine's. It gives 0 for "all".
func Sizes(texts []string) ([]int64, error) {
	total, _, err := machine.Memory()
	if err != nil {
		return nil, err
	}
	var sizes []int64
	for _, text := range texts {
		var size int64
		if text != "all" {
			if size, err = bytesize.Parse(text, total); err != nil {
				return nil, err
			}
			// Leaving next to nothing would bring the whole machine down.
			if size < 128*bytesize.MiB {
				return nil, fmt.Errorf("%q is under 128MiB; write a size with its unit, or all", text)
			}
		}
		if !slices.Contains(sizes, size) {
			sizes = append(sizes, size)
		}
	}
	return sizes, nil
}
