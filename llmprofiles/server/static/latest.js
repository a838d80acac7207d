/**
 * Wraps an async `task` so that one run is in flight at a time. Calls made meanwhile become one
 * more run, so a dragged slider never builds a queue, and its last position is always drawn.
 */
export function latest(task) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await task();
      }
    } finally {
      running = false;
    }
  };
}
