// Turns a bus error in C into a report to Go. One comes when a file that llama.cpp has mapped is cut short or unreadable.
#include "shim.h"

#include <atomic>
#include <signal.h>
#include <unistd.h>

namespace {

std::atomic<int> report{-1};

void on_bus_error(int) {
    if (write(report, "", 1) != 1) {
        signal(SIGBUS, SIG_DFL);
        return;
    }
    // The access would only fault again, so the thread stays here until the process is replaced.
    for (;;) {
        pause();
    }
}

// Go passes faults outside Go code on to a handler that was there before it started, and keeps its own.
__attribute__((constructor)) void install() {
    struct sigaction action = {};
    action.sa_handler = on_bus_error;
    action.sa_flags = SA_ONSTACK;
    sigaction(SIGBUS, &action, nullptr);
}

}

void sluice_report_bus_errors(int descriptor) { report = descriptor; }
