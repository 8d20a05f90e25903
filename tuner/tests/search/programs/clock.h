/* A candidate sets its speed with -DCOST. */
#ifndef COST
#define COST 100
#endif
#ifdef __cplusplus
extern "C"
#endif
void spend(int cost);
