package result

import (
	"os"
	"regexp"
	"strings"
)

var (
	plainWord = regexp.MustCompile(`^[\w./:=,%+@-]+$`)
	// folder matches the start of an absolute path, and not the slashes of a URL.
	folder = regexp.MustCompile(`(^|[\s='"(])(/[^\s'"=]*/)`)
	// password matches that part of a URL, and the value of a server's own flag.
	password = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/@]+(@)|(--api-key[ =])[^\s']+`)
)

// SetCommand records arguments so that a shell would read them back.
func (r *Result) SetCommand(args []string) {
	quoted := make([]string, len(args))
	for i, arg := range args {
		if quoted[i] = arg; !plainWord.MatchString(arg) {
			quoted[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	r.Command = strings.Join(quoted, " ")
}

// Redact takes keys and local folders out of commands and errors, because results get published.
func (r *Result) Redact(secrets []string) {
	redact := func(text *string) {
		for _, secret := range secrets {
			if secret != "" {
				*text = strings.ReplaceAll(*text, secret, "KEY")
			}
		}
		*text = password.ReplaceAllString(*text, "${1}${3}KEY${2}")
		*text = folder.ReplaceAllStringFunc(*text, func(match string) string {
			parts := folder.FindStringSubmatch(match)
			if _, err := os.Stat(parts[2]); err != nil {
				return match
			}
			return parts[1]
		})
	}
	redact(&r.Command)
	for _, row := range r.Rows {
		redact(&row.Command)
		redact(&row.Skipped)
		for i := range row.Failures {
			redact(&row.Failures[i])
		}
	}
}
