package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"regexp"
	"strings"
	"unicode"
)

const (
	maxReplyBytes = 32 << 20
	maxPages      = 100
	// maxFileBytes is far above any real file, and keeps sums of sizes from overflowing.
	maxFileBytes = 1 << 42
)

var (
	repoPattern = regexp.MustCompile(`^\w[\w.-]{0,95}/\w[\w.-]{0,95}$`)
	hashPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	nextPattern = regexp.MustCompile(`<([^>]+)>;\s*rel="next"`)
)

// ValidRepo reports whether name has the form owner/repo. Such a name is safe in a URL and in a path.
func ValidRepo(name string) bool {
	return repoPattern.MatchString(name) && !strings.Contains(name, "..")
}

// Repo is the main branch of a repository, pinned to one commit so that its files belong together.
type Repo struct {
	Name  string // as the hub spells it
	Files []File
}

// File is one file of a Repo.
type File struct {
	Path string // relative, with slashes; never leaves its folder
	Size int64
	// Hash is the SHA-256 of a large file or the git blob id of a small one, in hex.
	// It is empty where the hub hides it, as for a gated model.
	Hash string

	url     string
	gitBlob bool
}

// Repo lists a repository.
func (c *Client) Repo(ctx context.Context, name string) (*Repo, error) {
	if !ValidRepo(name) {
		return nil, fmt.Errorf("%q is not a repository name; write it as owner/repo", name)
	}
	repo, err := c.list(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return repo, nil
}

type treeEntry struct {
	Type, Path, OID string
	Size            int64
	LFS             *struct{ OID string }
}

func (c *Client) list(ctx context.Context, name string) (*Repo, error) {
	var head struct{ ID, SHA string }
	if _, err := c.getJSON(ctx, c.endpoint.JoinPath("api/models", name, "revision/main"), &head); err != nil {
		return nil, err
	}
	if !hashPattern.MatchString(head.SHA) {
		return nil, errors.New("the hub's reply names no commit; check HF_ENDPOINT")
	}
	repo := &Repo{Name: name}
	if strings.EqualFold(head.ID, name) && ValidRepo(head.ID) {
		repo.Name = head.ID
	}
	page := c.endpoint.JoinPath("api/models", repo.Name, "tree", head.SHA)
	page.RawQuery = "recursive=true"
	for range maxPages {
		var entries []treeEntry
		var err error
		if page, err = c.getJSON(ctx, page, &entries); err != nil {
			return nil, err
		}
		if err := repo.add(entries, c.endpoint.JoinPath(repo.Name, "resolve", head.SHA)); err != nil {
			return nil, err
		}
		if page == nil {
			return repo, nil
		}
	}
	return nil, fmt.Errorf("the list of files is longer than %d pages", maxPages)
}

func (r *Repo) add(entries []treeEntry, base *url.URL) error {
	for _, entry := range entries {
		if entry.Type != "file" {
			continue
		}
		if !fs.ValidPath(entry.Path) || strings.Contains(entry.Path, `\`) || strings.ContainsFunc(entry.Path, unicode.IsControl) {
			return fmt.Errorf("refused: the hub lists a file with the unsafe name %q", entry.Path)
		}
		if entry.Size < 0 || entry.Size > maxFileBytes {
			return fmt.Errorf("refused: the hub gives %s a size of %d bytes", entry.Path, entry.Size)
		}
		file := File{Path: entry.Path, Size: entry.Size, Hash: entry.OID, gitBlob: entry.LFS == nil}
		file.url = base.String() + (&url.URL{Path: "/" + entry.Path}).EscapedPath()
		if entry.LFS != nil {
			file.Hash = entry.LFS.OID
		}
		if !hashPattern.MatchString(file.Hash) {
			file.Hash = ""
		}
		r.Files = append(r.Files, file)
	}
	return nil
}

// getJSON decodes one page of an API reply, and returns the address of the next, if there is one.
func (c *Client) getJSON(ctx context.Context, address *url.URL, into any) (next *url.URL, err error) {
	err = c.retry(ctx, func() (bool, error) {
		resp, err := c.get(ctx, address.String(), "")
		if err != nil {
			return false, err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
		if err != nil {
			return false, err
		}
		if err := json.Unmarshal(body, into); err != nil {
			return false, fmt.Errorf("%s does not answer like a Hugging Face hub (%w); check HF_ENDPOINT", c.endpoint.Host, err)
		}
		if link := nextPattern.FindStringSubmatch(resp.Header.Get("Link")); link != nil {
			if next, err = address.Parse(link[1]); err == nil {
				// Mirrors pass on links that name the hub behind them; only the cursor matters.
				query := next.RawQuery
				*next = *address
				next.RawQuery = query
			}
		}
		return false, err
	})
	return next, err
}
