/* Takes one step for each argument. Most steps leave the rest to a new process, thread or program, and none looks at how
   that ends. A program is named as @NAME if it lies in the working folder. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static char **words;

static int is(const char *step) { return !strcmp(words[-1], step); }

static void say(const char *text) { write(1, text, strlen(text)); }

static char *program(void) {
  static char path[256];
  snprintf(path, sizeof path, **words == '@' ? "./%s" : "/%s", *words + 1);
  return path;
}

static char *command(void) {
  static char line[1024];
  strcat(strcpy(line, "exec "), program());
  for (char **word = words + 1; *word; word++) strcat(strcat(line, " "), *word);
  return line;
}

static void say_if_traced(void) {
  char text[4096] = "";
  fread(text, 1, sizeof text - 1, fopen("/proc/self/status", "r"));
  say(strstr(text, "TracerPid:\t0") ? "untraced" : "traced");
}

/* Has a child stop, and wakes it again. */
static void pause_child(void) {
  int status;
  pid_t child = fork();
  if (!child) raise(SIGTSTP), raise(SIGSTOP), say("continued"), exit(0);
  while (waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status)) {
    if (WSTOPSIG(status) == SIGSTOP) usleep(50000), say("stopped, ");
    kill(child, SIGCONT);
  }
}

static void end(void) {
  while (wait(NULL) > 0) continue;
  exit(0);
}

static void *take_steps(void *unused) {
  sigset_t all;
  pthread_t thread;
  pid_t child;
  while (*words++) {
    if (is("crash")) raise(SIGSEGV);
    if (is("tracer")) say_if_traced();
    if (is("user")) say(geteuid() ? "user" : "root");
    if (is("pause")) pause_child();
    if (is("debugged")) say(ptrace(PTRACE_TRACEME, 0, 0, 0) ? "refused" : "debugged");
    if (is("deaf")) sigemptyset(&all), sigaddset(&all, SIGCHLD), sigprocmask(SIG_BLOCK, &all, NULL);
    if (is("daemon") && fork()) exit(0);
    if (is("fork") && fork()) end();
    if (is("thread")) pthread_create(&thread, NULL, take_steps, NULL), pthread_join(thread, NULL);
    if (is("exec")) execv(program(), words), exit(1);
    if (is("bare")) execve(program(), words, (char *[]){NULL}), exit(1);
    if (is("vfork") && !vfork()) execv(program(), words), _exit(1);
    if (is("spawn")) posix_spawn(&child, program(), NULL, NULL, words, environ);
    if (is("system")) system(command());
    if (is("popen")) pclose(popen(command(), "w"));
    if (is("vfork") || is("spawn") || is("system") || is("popen")) end();
    if (is("after-spawn")) posix_spawn(&child, program(), NULL, NULL, (char *[]){*words, NULL}, environ), words++;
  }
  end();
}

int main(int count, char **given) {
  words = given + 1;
  take_steps(NULL);
}
