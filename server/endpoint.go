package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/go-chi/chi/v5/middleware"

	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// retryAfter is the seconds that a client is told to wait when the queue is full.
const retryAfter = "1"

// endpoint wraps a route in what every request goes through: guards, error replies, metrics and the log.
func (s *server) endpoint(rt route) http.HandlerFunc {
	return func(plain http.ResponseWriter, r *http.Request) {
		arrived, call := time.Now(), &infer.Call{}
		r = r.WithContext(infer.WithCall(r.Context(), call))
		w := middleware.NewWrapResponseWriter(plain, r.ProtoMajor)
		w.Header().Set("X-Content-Type-Options", "nosniff")

		var failure *wire.Error
		if err := s.attempt(rt, w, r); err != nil {
			failure = infer.Explain(r.Context(), err)
			if w.Status() == 0 { // else a stream has reported it in its own way
				writeError(w, r, failure)
			}
		}
		record := newRecord(rt, arrived, call, cmp.Or(w.Status(), http.StatusOK))
		if failure != nil {
			record.Status = failure.Status
		}
		s.metrics.observe(record, call.Stats != nil)
		s.log(r.Context(), rt, record, failure)
		if rt.class == inference && s.OnRequest != nil && admitted(record.Status) {
			s.OnRequest(record)
		}
	}
}

// admitted is false of a request that the guards turned away, which belongs to no tenant.
func admitted(status int) bool {
	return status != http.StatusUnauthorized && status != http.StatusForbidden
}

func (s *server) attempt(rt route, w http.ResponseWriter, r *http.Request) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.Log.Error("panic in a request", "route", rt.pattern, "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("a bug in Sluice stopped this request: %v", cause)
		}
	}()
	if err := cmp.Or(s.guard.checkHost(r), s.guard.checkOrigin(w, r)); err != nil {
		return err
	}
	if rt.class != public {
		if infer.CallOf(r.Context()).Tenant, err = s.guard.tenant(r); err != nil {
			return err
		}
	}
	defer s.bodies.Meter(r)()
	return rt.handle(w, r)
}

func writeError(w http.ResponseWriter, r *http.Request, e *wire.Error) {
	switch e.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", retryAfter)
	}
	_ = wire.Write(w, e.Status, errorBody(r.URL.Path, e)) // strings always encode
}

func newRecord(rt route, arrived time.Time, call *infer.Call, status int) Record {
	record := Record{
		Time: arrived, DurationMS: float64(time.Since(arrived).Microseconds()) / 1000,
		Route: rt.pattern, Model: call.Model, Tenant: call.Tenant, Status: status, Finish: call.Finish,
	}
	if stats := call.Stats; stats != nil {
		record.Stats, record.CachedTokens = *stats, infer.CachedTokens(*stats)
		record.PromptTokens, record.CompletionTokens = stats.PromptTokens, stats.CompletionTokens
	}
	return record
}

// log writes a request's one line. Polling that succeeds is logged at debug level only.
func (s *server) log(ctx context.Context, rt route, r Record, failure *wire.Error) {
	level := slog.LevelDebug
	switch {
	case r.Status >= http.StatusInternalServerError:
		level = slog.LevelError
	case rt.class == inference || failure != nil:
		level = slog.LevelInfo
	}
	if !s.Log.Enabled(ctx, level) {
		return
	}
	fields := []any{"route", r.Route, "status", r.Status, "ms", round(r.DurationMS, 1)}
	if r.Model != "" {
		fields = append(fields, "model", r.Model)
	}
	if r.PromptTokens > 0 {
		stats, experts := r.Stats, r.Stats.Experts
		fields = append(fields,
			"prompt_tokens", r.PromptTokens, "cached_tokens", r.CachedTokens, "restored_tokens", stats.KV.RestoredTokens,
			"completion_tokens", r.CompletionTokens, "finish", r.Finish,
			"queue_ms", round(stats.QueueMS, 1), "ttft_ms", round(stats.TTFTMS, 1),
			"prefill_tps", round(stats.PrefillTPS, 1), "decode_tps", round(stats.DecodeTPS, 2),
			"hit_rate", round(experts.HitRate, 3), "stall_ms", round(experts.StallMS, 1), "ssd_bytes", experts.SSDBytes)
	}
	if failure != nil {
		fields = append(fields, "error", loggable(failure))
	}
	s.Log.Log(ctx, level, "request", fields...)
}

// loggable keeps an error about a field's value out of the log, because it may quote the request.
func loggable(e *wire.Error) string {
	if e.Code == wire.CodeInvalid {
		return e.Code + " in " + e.Param
	}
	return fmt.Sprintf("%.500s", e.Message)
}

func round(x float64, digits int) float64 {
	scale := math.Pow10(digits)
	return math.Round(x*scale) / scale
}
